description: Every built-in method on three topic tasks with T5-small, each tuned with as many trials
extends: mtl5_small
backbone: {max_length: 32, precision: bf16}
data:
  train_per_class: 5
  validation_per_class: 3
  test_rows: 200
  tasks:  # so that every task has about as many rows
    yahoo: {train_per_class: 7, validation_per_class: 4}
    agnews: {train_per_class: 18, validation_per_class: 10}
orders: [[dbpedia, yahoo, agnews]]
seeds: [0, 1, 2]
methods: [mocl, per_task, epi, progprompt, sequential, ewc, lwf, inc_lora, olora, nlora, migu, inflora, gainlora,
          replay, multitask, no_module]
routers: [gaussian, all_classes]
params:
  module: lora
  epochs: 3
  batch_size: 6
  methods:
    progprompt: {dbpedia: &prefix {module: prefix}, yahoo: *prefix, agnews: *prefix}
search: {trials: 3, given_runs: false}
for_module:  # with so few trials, the sizes of the modules are not searched
  lora:
    search: {space: {lr: {low: 1e-3, high: 2e-2, log: true}, rank: null}}
  prefix:
    search: {space: {prefix_length: null}}
published: null
