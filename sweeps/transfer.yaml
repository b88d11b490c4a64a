description: Whether a task with few rows gains from an earlier one, on T5-small; needs no GPU
backbone:
  model: google-t5/t5-small
  max_length: 40
  precision: bf16  # on a CPU without bf16 instructions, backbone.precision=fp32 is faster

# Each task comes from another data set than the first, so that none shares a row with it. A related task has
# the first task's four labels, and an unrelated one has none of them.
tasks:
  news:  # AG News
    hub: fancyzhx/ag_news
    text: {content: text}  # the hub joins title and description
    labels: {0: world, 1: sports, 2: business, 3: science}
    local:
      train: mtl5/train/agnews.csv
      test: mtl5/test/agnews.csv
      columns: [label, title, content]
      text: [title, content]
      labels: {1: world, 2: sports, 3: business, 4: science}
  related_questions:  # Yahoo's questions on politics, sports, business and science
    hub: community-datasets/yahoo_answers_topics
    text: {title: question_title, content: question_content}
    label: topic
    where: {topic: [9, 5, 6, 1]}
    labels: {9: world, 5: sports, 6: business, 1: science}
    local:
      train: mtl5/train/yahoo.csv
      test: mtl5/test/yahoo.csv
      columns: [label, title, content, answer]
      text: [title, content]
      where: {label: [10, 6, 7, 2]}
      labels: {10: world, 6: sports, 7: business, 2: science}
  related_articles:  # DBpedia's articles on politicians, athletes, companies and animals
    hub: fancyzhx/dbpedia_14
    text: [title, content]
    where: {label: [4, 3, 0, 9]}
    labels: {4: world, 3: sports, 0: business, 9: science}
    local:
      train: mtl5/train/dbpedia.csv
      test: mtl5/test/dbpedia.csv
      columns: [label, title, content]
      text: [title, content]
      where: {label: [5, 4, 1, 10]}
      labels: {5: world, 4: sports, 1: business, 10: science}
  unrelated_reviews:  # Yelp's reviews with one star and with five
    hub: Yelp/yelp_review_full
    text: {content: text}
    where: {label: [0, 4]}
    labels: {0: terrible, 4: wonderful}
    local:
      train: mtl5/train/yelp.csv
      test: mtl5/test/yelp.csv
      columns: [label, content]
      text: [content]
      where: {label: [1, 5]}
      labels: {1: terrible, 5: wonderful}
  unrelated_articles:  # four other classes of DBpedia
    hub: fancyzhx/dbpedia_14
    text: [title, content]
    where: {label: [2, 6, 11, 12]}
    labels: {2: artist, 6: building, 11: album, 12: film}
    local:
      train: mtl5/train/dbpedia.csv
      test: mtl5/test/dbpedia.csv
      columns: [label, title, content]
      text: [title, content]
      where: {label: [3, 7, 12, 13]}
      labels: {3: artist, 7: building, 12: album, 13: film}

data:
  train_per_class: 2
  validation_per_class: 8
  test_rows: 400
  tasks:
    news: {train_per_class: 48, validation_per_class: 16}
    unrelated_reviews: {train_per_class: 4, validation_per_class: 16}  # as many rows in all as the others
seeds: [0, 1, 2, 3, 4]
methods: [mocl, per_task, sequential, progprompt, no_module]
routers: []

# A small task takes 48 steps and never stops early, so that a module that starts from nothing has time to learn.
params: {epochs: 12, patience: 12, batch_size: 2, tasks: {news: {epochs: 8, batch_size: 8}}}
search: {trials: 6, prune: false, given_runs: false}
for_module:
  prefix:
    params: {lr: 0.05, prefix_length: 10}
    search:
      sampler: grid
      space:
        lr: [0.01, 0.02, 0.05, 0.1, 0.2, 0.3]
        tasks: {news: {lr: [0.05, 0.1, 0.2]}}
        methods:
          mocl:  # it has six trials too, so it tries half of the rates
            related_questions: &mocl {lr: [0.02, 0.05, 0.2], warm_start: [false, true]}
            related_articles: *mocl
            unrelated_reviews: *mocl
            unrelated_articles: *mocl
