description: O-LoRA's four-task benchmark on T5-large, with ten LoRA methods tuned alike
extends: mtl5_t5  # for its tasks and orders
data: {train_per_class: 1000, validation_per_class: 100}
methods: [olora, inc_lora, inflora, sequential, ewc, replay, multitask, mocl, per_task, epi]
routers: [gaussian]
compose: {key_init: mean}  # keys that start uniform need more than one epoch
params: {module: lora, epochs: 1, batch_size: 64, keep: last, orthogonality: 0.5}
search:  # each method gets as many trials, over the rate and any penalty's strength
  trials: 8
  space:
    orthogonality: {low: 1e-3, high: 5, log: true}
    ewc_strength: {low: 1, high: 1e5, log: true}
    replay_share: null  # it stays the publication's
for_module:
  lora:
    params: {lr: 1e-3, rank: 8, alpha: 32, dropout: 0.1}
    search: {space: {lr: {low: 1e-4, high: 1e-2, log: true}, rank: null}}

published:
  source: >-
    Second-hand: Wang et al., 2023 (O-LoRA), as printed by Du et al., 2024 (MIGU), whose own figure is replay's.
    Those runs name the data set in the prompt, and generate freely
  preset: olora_t5
  rows: null
  figures:
    - {method: olora, average: 75.8, orders: [75.4, 75.7, 76.3]}
    - {method: inc_lora, average: 66.4}
    - {method: sequential, average: 43.7}
    - {method: replay, average: 74.5}
    - {method: multitask, average: 80.0}
