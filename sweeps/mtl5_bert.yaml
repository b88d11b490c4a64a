description: The paper's five topic and review tasks on BERT
extends: mtl5_t5  # for its four tasks
backbone: {model: google-bert/bert-base-uncased, max_length: 256, pooling: pooler}
engine: torch

tasks:
  yelp:
    hub: Yelp/yelp_review_full
    text: {content: text}
    labels: {0: terrible, 1: bad, 2: middle, 3: good, 4: wonderful}
    local:
      train: mtl5/train/yelp.csv
      test: mtl5/test/yelp.csv
      columns: [label, content]
      text: [content]
      labels: {1: terrible, 2: bad, 3: middle, 4: good, 5: wonderful}

data: {train_per_class: null, train_rows: 115000, validation_per_class: 200, test_rows: 7600, field_names: false}
orders:
  - [agnews, yelp, amazon, yahoo, dbpedia]
  - [yelp, yahoo, amazon, dbpedia, agnews]  # as in Table 6; Table 10 has amazon before yahoo
  - [dbpedia, yahoo, agnews, amazon, yelp]
  - [yelp, agnews, dbpedia, amazon, yahoo]
for_module:
  prefix:
    params: {lr: 2e-3, prefix_length: 20, tasks: {dbpedia: {lr: 8e-4}, yahoo: {lr: 1e-3}}}
search: null

published:
  source: Wang et al., NAACL 2024 (arXiv 2404.00790), Tables 2 to 4 and 10
  preset: mtl5_bert
  rows:  # 115,000 for training, and 200 of each class for validation
    agnews: {train: 115800, test: 7600}
    yelp: {train: 116000, test: 7600}
    amazon: {train: 116000, test: 7600}
    yahoo: {train: 117000, test: 7600}
    dbpedia: {train: 117800, test: 7600}
  figures:  # as printed, also where an average is not the mean of its orders
    - {method: mocl, average: 79.4, orders: [79.3, 79.6, 79.2, 79.4], forward_transfer: 0.3}
    - {method: mocl, router: key, average: 74.1, orders: [73.02, 74.00, 74.75, 73.55]}
    - {method: per_task, average: 79.0, orders: [79.0, 79.0, 79.0, 79.0]}
    - {method: sequential, average: 14.8, orders: [27.8, 26.7, 4.5, 18.4]}
    - {method: progprompt, average: 77.9, orders: [78.0, 77.9, 77.9, 77.9], forward_transfer: -0.3}
    - {method: epi, router: gaussian, average: 77.3, orders: [77.4, 77.3, 77.2, 77.4]}
