description: The four tasks of mtl5_t5 on Llama-2-7B, with LoRA modules (the model is gated)
extends: mtl5_t5  # for its tasks, orders, seeds and engine
backbone: {model: meta-llama/Llama-2-7b-hf}
data: {validation_per_class: 32}
methods: [mocl, per_task, olora]
compose: {key_init: mean}  # at this rate, a key that starts uniform hardly moves
params: {module: lora, orthogonality: 0.5}
for_module: {lora: {params: {lr: 1e-3, rank: 4, alpha: 16, dropout: 0.1}}}
search: null

published:
  source: >-
    Second-hand: the figures given for MoCL (Wang et al.) on Llama 2.
    Those runs generate freely, where these choose among the labels
  preset: mtl5_llama
  rows:  # 16 training and 32 validation rows of each class
    dbpedia: {train: 672}
    amazon: {train: 240}
    yahoo: {train: 480}
    agnews: {train: 192}
  figures:
    - {method: mocl, average: 78.2, orders: [78.4, 77.7, 78.4]}
    - {method: per_task, average: 76.6}
    - {method: olora, average: 76.1}
