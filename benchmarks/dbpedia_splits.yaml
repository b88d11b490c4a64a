description: DBpedia's 14 classes as seven tasks, learnt class-incrementally on T5-small
extends: mtl5_small
backbone: {max_length: 24, precision: bf16}
tasks: {dbpedia: {split: 7}, amazon: null, yahoo: null, agnews: null}
data: {train_per_class: 16, validation_per_class: 4, test_rows: 60}
orders: null
seeds: [0, 1, 2]
methods: [mocl, sequential, replay]
routers: [gaussian, all_classes]
evaluate: {routers: every_task}
params: {module: lora, epochs: 4, keep: last, replay_share: 0.125}
search: null
published: null
