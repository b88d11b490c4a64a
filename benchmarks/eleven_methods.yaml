description: Eleven methods on Web of Science with a two-layer BERT, each tuned with as many trials
extends: wos_bert
backbone: {model: google/bert_uncased_L-2_H-128_A-2, max_length: 64, pooling: mean}
compose: {key_init: mean}  # keys that start uniform need more steps than these
routers: [gaussian]
params: {epochs: 8, patience: 2, batch_size: 16}
published: null
search: {trials: 3, sampler: random, space: {prefix_length: null}}
variants:
  module:
    prefix:
      methods: [mocl, per_task, epi, progprompt, sequential, ewc, replay, multitask]
      params.lr: 3e-2
      search.space: {lr: {low: 1e-2, high: 1e-1, log: true}, ewc_strength: {low: 1, high: 1e4, log: true}}
    lora:
      methods: [inc_lora, olora, inflora]
      params: {module: lora, rank: 8, lr: 1e-2}
      search.space:
        lr: {low: 3e-3, high: 3e-2, log: true}
        orthogonality: {low: 1e-3, high: 1, log: true}
