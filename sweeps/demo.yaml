# The demo asks two questions. Does a task with six training rows gain from an earlier, related task? And what
# is left of the earlier tasks at the end? The report answers them under "Transfer" and "Task unknown".
#
# To run your own data, copy this file and change `tasks` and `orders`.
# Any field can also be set on the command line: mocl-dist sweep demo params.epochs=4 'seeds=[0, 1, 2]'
name: demo
description: Transfer and forgetting on three small synthetic tasks; needs no GPU and no data download

backbone:
  model: google-t5/t5-small      # stays frozen; each task trains only its own module, a prefix
  max_length: 48                 # in tokens; longer texts are cut

# Paths are relative to this file. T5 answers with the label itself, so plain words work best.
tasks:
  tickets:                       # a CSV with two text columns and its own test file
    train: demo/tickets.csv
    test: demo/tickets_test.csv
    text: [subject, body]
    label: department
  chats:                         # related: chat messages for the same three departments
    train: demo/chats.csv        # without a test file, `data.test_share` is held out
    text: [message]
    label: department
  reviews:                       # unrelated, and in JSON Lines
    train: demo/reviews.jsonl
    text: [review]
    label: sentiment
    where: {sentiment: [positive, negative]}

data:                            # sizes are caps; the seed decides which rows are drawn
  validation_per_class: 6        # for choosing the epoch, and for the search
  test_share: 0.5
  field_names: false             # the model reads only the texts, so no column's name gives the task away
  tasks:
    chats: {train_per_class: 2}
    reviews: {train_per_class: 12}

# There is one run for each method, order and seed.
methods:
  - mocl                         # mixes a new module with the frozen earlier ones
  - per_task                     # learns each task alone: the baseline for transfer
  - sequential                   # keeps training one module, so it can forget
routers: [gaussian, all_classes] # how mocl and sequential answer when they are not told a row's task
orders:                          # add lists to compare orders; those that begin alike share stages
  - [tickets, chats, reviews]
seeds: [0]                       # three or more give useful intervals

params:                          # the `given` runs, and the search's first trial
  module: prefix                 # or lora
  epochs: 6
  batch_size: 8
  tasks:
    chats: {batch_size: 3}       # so that its six rows make two steps
    reviews: {patience: 1}       # stop after one epoch without a gain on the validation rows

search:                          # its winners make the `tuned` runs; --no-search skips it
  strategy: stream               # tune each task as it arrives, with the earlier winners frozen
  trials: 3                      # for each task and method
  default_ranges: true           # also search what `space` does not name, such as mocl's warm start

for_module:                      # these suit a prefix; with `module: lora`, LoRA's own defaults apply
  prefix:
    params: {lr: 0.1, prefix_length: 10}
    search:
      space:
        lr: {low: 0.03, high: 0.5, log: true}
        prefix_length: null      # not searched
        tasks: {tickets: {lr: []}}  # nor is the first task, which takes the longest
