# To run your own data, copy this file and change `tasks` and `orders`.
# Any field can also be set on the command line: mocl-dist sweep demo params.epochs=4 'seeds=[0, 1, 2]'
name: demo
description: Three small synthetic tasks on t5-small; needs no GPU and no data download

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
  reviews:                       # JSON Lines; without a test file, `data.test_share` is held out
    train: demo/reviews.jsonl
    text: [review]
    label: sentiment
  headlines:                     # tab-separated
    train: demo/headlines.tsv
    text: [headline]
    label: section

data:                            # sizes are caps; the seed decides which rows are drawn
  train_per_class: 12
  validation_per_class: 6        # for early stopping and the search
  test_share: 0.3

# There is one run for each method, order and seed.
methods: [mocl, per_task]        # per_task learns each task alone: the baseline for transfer
orders:                          # add lists to compare orders; those that begin alike share stages
  - [tickets, reviews, headlines]
seeds: [0]                       # three or more give useful intervals

params:                          # the `given` runs, and the search's first trial
  module: prefix                 # or lora
  epochs: 6
  patience: 3                    # stop after this many epochs without a gain on the validation rows
  batch_size: 8

search:                          # its winners make the `tuned` runs; --no-search skips it
  strategy: stream               # tune each task as it arrives, with the earlier winners frozen
  trials: 3                      # for each task and method
  default_ranges: true           # also search what `space` does not name, such as ewc's strength

for_module:                      # these suit a prefix; with `module: lora`, LoRA's own defaults apply
  prefix:
    params: {lr: 0.1, prefix_length: 10}
    search:
      space:
        lr: {low: 1.0e-2, high: 3.0e-1, log: true}
        prefix_length: [5, 10, 20]
