description: The four tasks of mtl5_t5 on T5-small, tuned on real data at a size for a laptop
extends: mtl5_t5
backbone: {model: google-t5/t5-small, max_length: 64}
engine: torch
data: {train_per_class: 8, validation_per_class: 4, test_rows: 200, overlap: drop}
orders: [[dbpedia, amazon, yahoo, agnews]]
seeds: [0]
compose: {key_init: mean}  # keys that start uniform need more epochs than these
params: {epochs: 8, patience: 3, tasks: null}
search: {trials: 4}
for_module:
  prefix:
    params: {lr: 5e-2, prefix_length: 20}
    search: {space: {lr: {low: 1e-2, high: 3e-1, log: true}, prefix_length: [10, 20]}}
