description: DBpedia's 14 classes as seven tasks, learnt class-incrementally on T5-small
extends: mtl5_small
backbone: {max_length: 48}
tasks: {dbpedia: {split: 7}, amazon: null, yahoo: null, agnews: null}
data: {train_per_class: 32, validation_per_class: 16, test_rows: 200}
orders: null
seeds: [0, 1, 2]
methods: [mocl, sequential, replay]
routers: [gaussian, all_classes]
evaluate: {routers: every_task}
params: {module: lora, epochs: 4, replay_share: 0.1}
search: null
published: null
