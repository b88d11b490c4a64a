description: The paper's few-shot benchmark, four topic and review tasks on T5-large
backbone: {model: google-t5/t5-large, max_length: 512}
engine: deepspeed

tasks:
  dbpedia:
    hub: fancyzhx/dbpedia_14
    text: [title, content]
    labels: {0: company, 1: educationalinstitution, 2: artist, 3: athlete, 4: officeholder,
             5: meanoftransportation, 6: building, 7: naturalplace, 8: village, 9: animal, 10: plant,
             11: album, 12: film, 13: writtenwork}
    local:
      train: mtl5/train/dbpedia.csv
      test: mtl5/test/dbpedia.csv
      columns: [label, title, content]
      text: [title, content]
      labels: {1: company, 2: educationalinstitution, 3: artist, 4: athlete, 5: officeholder,
               6: meanoftransportation, 7: building, 8: naturalplace, 9: village, 10: animal, 11: plant,
               12: album, 13: film, 14: writtenwork}
  amazon:
    hub: yassiracharki/Amazon_Reviews_for_Sentiment_Analysis_fine_grained_5_classes
    text: {title: review_title, content: review_text}
    label: class_index
    labels: &stars {1: terrible, 2: bad, 3: middle, 4: good, 5: wonderful}
    local:
      train: mtl5/train/amazon.csv
      test: mtl5/test/amazon.csv
      columns: [label, title, content]
      text: [title, content]
      labels: *stars
  yahoo:
    hub: community-datasets/yahoo_answers_topics
    text: {title: question_title, content: question_content, answer: best_answer}
    label: topic
    labels: {0: society and culture, 1: science, 2: health, 3: education and reference,
             4: computers and internet, 5: sports, 6: business, 7: entertainment and music,
             8: family and relationships, 9: politics and government}
    local:
      train: mtl5/train/yahoo.csv
      test: mtl5/test/yahoo.csv
      columns: [label, title, content, answer]
      text: [title, content, answer]
      labels: {1: society and culture, 2: science, 3: health, 4: education and reference,
               5: computers and internet, 6: sports, 7: business, 8: entertainment and music,
               9: family and relationships, 10: politics and government}
  agnews:
    hub: fancyzhx/ag_news
    text: {content: text}  # the hub joins title and description
    labels: {0: world, 1: sports, 2: business, 3: science}
    local:
      train: mtl5/train/agnews.csv
      test: mtl5/test/agnews.csv
      columns: [label, title, content]
      text: [title, content]
      labels: {1: world, 2: sports, 3: business, 4: science}

data: {train_per_class: 16, validation_per_class: 500, test_rows: 7600, overlap: keep}  # as published
orders:
  - [dbpedia, amazon, yahoo, agnews]
  - [dbpedia, amazon, agnews, yahoo]
  - [yahoo, amazon, agnews, dbpedia]
seeds: [0, 1, 2]
methods: [mocl, per_task, sequential, progprompt, epi]
compose: {key_init: uniform}
params: {epochs: 40, patience: 5, batch_size: 8}
search: {strategy: stream, trials: 16, default_ranges: true}
for_module:
  prefix:
    params: {lr: 5e-2, prefix_length: 50, tasks: {dbpedia: {lr: 2e-2}, yahoo: {lr: 2e-2}}}
    search: {space: {lr: {low: 1e-3, high: 3e-1, log: true}, prefix_length: [10, 20, 50]}}

published:
  source: Wang et al., NAACL 2024 (arXiv 2404.00790), Tables 2 to 4 and 11
  preset: mtl5_t5
  rows:  # 16 training and 500 validation rows of each class
    dbpedia: {train: 7224, test: 7600}
    amazon: {train: 2580, test: 7600}
    yahoo: {train: 5160, test: 7600}
    agnews: {train: 2064, test: 7600}
  figures:
    - {method: mocl, average: 75.9, orders: [75.6, 75.4, 76.7], forward_transfer: 0.3}
    - {method: mocl, router: key, average: 56.8, orders: [51.15, 47.84, 71.47]}
    - {method: per_task, average: 75.1, orders: [75.1, 75.1, 75.1]}
    - {method: sequential, average: 28.5, orders: [18.9, 24.9, 41.7]}
    - {method: progprompt, average: 75.1, orders: [75.0, 75.0, 75.1], forward_transfer: 0}
    - {method: epi, router: gaussian, average: 56.4, orders: [49.7, 54.1, 65.3]}
