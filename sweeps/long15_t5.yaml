description: The follow-up paper's 15 tasks on T5-large, with modules pruned
extends: mtl5_t5  # for its four tasks, its backbone and its engine

tasks:  # GLUE and SuperGLUE keep their test labels private, so their validation splits are scored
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
  mnli:
    hub: nyu-mll/glue
    hub_config: mnli
    test: validation_matched
    text: &mnli [premise, hypothesis]
    labels: {0: entailment, 1: neutral, 2: contradiction}
    local:
      train: long/mnli/train.jsonl
      test: long/mnli/test.jsonl
      text: *mnli
      labels: {entailment: entailment, neutral: neutral, contradiction: contradiction}
  cb:
    hub: aps/super_glue
    hub_config: cb
    test: validation
    text: &cb [premise, hypothesis]
    labels: {0: entailment, 1: contradiction, 2: neutral}
    local:
      train: long/cb/train.jsonl
      test: long/cb/test.jsonl
      text: *cb
      labels: {entailment: entailment, contradiction: contradiction, neutral: neutral}
  wic:
    hub: aps/super_glue
    hub_config: wic
    test: validation
    text: &wic [word, sentence1, sentence2]
    labels: {0: False, 1: True}
    local:
      train: long/wic/train.jsonl
      test: long/wic/test.jsonl
      text: *wic
      labels: {False: False, True: True}
  copa:
    hub: aps/super_glue
    hub_config: copa
    test: validation
    text: &copa [premise, choice1, choice2, question]
    labels: {0: choice1, 1: choice2}
    local:
      train: long/copa/train.jsonl
      test: long/copa/test.jsonl
      text: *copa
      labels: {choice1: choice1, choice2: choice2}
  qqp:
    hub: nyu-mll/glue
    hub_config: qqp
    test: validation
    text: &qqp [question1, question2]
    labels: {0: not_duplicate, 1: duplicate}
    local:
      train: long/qqp/train.jsonl
      test: long/qqp/test.jsonl
      text: *qqp
      labels: {not_duplicate: not_duplicate, duplicate: duplicate}
  boolq:
    hub: aps/super_glue
    hub_config: boolq
    test: validation
    text: &boolq [question, passage]
    labels: {0: False, 1: True}
    local:
      train: long/boolq/train.jsonl
      test: long/boolq/test.jsonl
      text: *boolq
      labels: {False: False, True: True}
  rte:
    hub: nyu-mll/glue
    hub_config: rte
    test: validation
    text: &rte [sentence1, sentence2]
    labels: {0: entailment, 1: not_entailment}
    local:
      train: long/rte/train.jsonl
      test: long/rte/test.jsonl
      text: *rte
      labels: {entailment: entailment, not_entailment: not_entailment}
  imdb:
    hub: stanfordnlp/imdb
    text: &imdb [text]
    labels: {0: negative, 1: positive}
    local:
      train: long/imdb/train.jsonl
      test: long/imdb/test.jsonl
      text: *imdb
      labels: {neg: negative, pos: positive}
  sst2:
    hub: nyu-mll/glue
    hub_config: sst2
    test: validation
    text: &sst2 [sentence]
    labels: {0: negative, 1: positive}
    local:
      train: long/sst2/train.jsonl
      test: long/sst2/test.jsonl
      text: *sst2
      labels: {negative: negative, positive: positive}
  multirc:
    hub: aps/super_glue
    hub_config: multirc
    test: validation
    text: &multirc [question, answer, paragraph]
    labels: {0: False, 1: True}
    local:
      train: long/multirc/train.jsonl
      test: long/multirc/test.jsonl
      text: *multirc
      labels: {False: False, True: True}

data: {train_per_class: 1000}
orders:  # the publication's orders 4, 5 and 6
  - [mnli, cb, wic, copa, qqp, boolq, rte, imdb, yelp, amazon, sst2, dbpedia, agnews, multirc, yahoo]
  - [multirc, boolq, wic, mnli, cb, copa, qqp, rte, imdb, sst2, dbpedia, agnews, yelp, amazon, yahoo]
  - [yelp, amazon, mnli, cb, copa, qqp, rte, imdb, sst2, dbpedia, agnews, yahoo, multirc, boolq, wic]
params: {prune_threshold: 0.25, tasks: null}
for_module: {prefix: {params: {lr: 5e-2, prefix_length: 10}}}
search: null

published:
  source: Wang et al., Learn it or Leave it (arXiv 2406.18708)
  preset: long15_t5
  rows:  # 1,000 training rows of each class, or the whole of a smaller set
    dbpedia: {train: 14000, test: null}
    amazon: {train: 5000, test: null}
    yahoo: {train: 10000, test: null}
    agnews: {train: 4000, test: null}
    yelp: {train: 5000}
    mnli: {train: 3000}
    cb: {train: 250}
    wic: {train: 2000}
    copa: {train: 400}
    qqp: {train: 2000}
    boolq: {train: 2000}
    rte: {train: 2000}
    imdb: {train: 2000}
    sst2: {train: 2000}
    multirc: {train: 2000}
  figures:
    - {method: mocl, average: 82.5}
