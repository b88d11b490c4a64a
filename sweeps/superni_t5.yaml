description: SAPT's 15 generative tasks of Super-NaturalInstructions on T5-large (needs --data-dir)
backbone: {model: google-t5/t5-large, max_length: 512}

tasks:  # SAPT's dev.json is its test.json, so validation rows come from the training file
  samsum:
    download: &download >-
      Copy the folder CL_Benchmark/SuperNI of https://github.com/circle-hit/SAPT into --data-dir,
      under the name superni.
    template: &prompt "Definition: {definition} Input: {input} Output:"
    local:
      train: superni/task1572_samsum_summary/train.json
      test: superni/task1572_samsum_summary/test.json
      text: [definition, input]
      target: output
  sst2:
    download: *download
    template: *prompt
    local:
      train: superni/task363_sst2_polarity_classification/train.json
      test: superni/task363_sst2_polarity_classification/test.json
      text: [definition, input]
      target: output
  xsum:
    download: *download
    template: *prompt
    local:
      train: superni/task1290_xsum_summarization/train.json
      test: superni/task1290_xsum_summarization/test.json
      text: [definition, input]
      target: output
  outcomes:
    download: *download
    template: *prompt
    local:
      train: superni/task181_outcome_extraction/train.json
      test: superni/task181_outcome_extraction/test.json
      text: [definition, input]
      target: output
  quoref:
    truncate: middle  # its input is a long passage, and then the question
    download: *download
    template: *prompt
    local:
      train: superni/task002_quoref_answer_generation/train.json
      test: superni/task002_quoref_answer_generation/test.json
      text: [definition, input]
      target: output
  evalution:
    download: *download
    template: *prompt
    local:
      train: superni/task1510_evalution_relation_extraction/train.json
      test: superni/task1510_evalution_relation_extraction/test.json
      text: [definition, input]
      target: output
  multiwoz:
    download: *download
    template: *prompt
    local:
      train: superni/task639_multi_woz_user_utterance_generation/train.json
      test: superni/task639_multi_woz_user_utterance_generation/test.json
      text: [definition, input]
      target: output
  personachat:
    download: *download
    template: *prompt
    local:
      train: superni/task1729_personachat_generate_next/train.json
      test: superni/task1729_personachat_generate_next/test.json
      text: [definition, input]
      target: output
  commonsenseqa:
    download: *download
    template: *prompt
    local:
      train: superni/task073_commonsenseqa_answer_generation/train.json
      test: superni/task073_commonsenseqa_answer_generation/test.json
      text: [definition, input]
      target: output
  diplomacy:
    download: *download
    template: *prompt
    local:
      train: superni/task1590_diplomacy_text_generation/train.json
      test: superni/task1590_diplomacy_text_generation/test.json
      text: [definition, input]
      target: output
  glucose:
    download: *download
    template: *prompt
    local:
      train: superni/task748_glucose_reverse_cause_event_detection/train.json
      test: superni/task748_glucose_reverse_cause_event_detection/test.json
      text: [definition, input]
      target: output
  reddit:
    download: *download
    template: *prompt
    local:
      train: superni/task511_reddit_tifu_long_text_summarization/train.json
      test: superni/task511_reddit_tifu_long_text_summarization/test.json
      text: [definition, input]
      target: output
  sciq:
    download: *download
    template: *prompt
    local:
      train: superni/task591_sciq_answer_generation/train.json
      test: superni/task591_sciq_answer_generation/test.json
      text: [definition, input]
      target: output
  sentiment140:
    download: *download
    template: *prompt
    local:
      train: superni/task1687_sentiment140_classification/train.json
      test: superni/task1687_sentiment140_classification/test.json
      text: [definition, input]
      target: output
  emotion:
    download: *download
    template: *prompt
    local:
      train: superni/task875_emotion_classification/train.json
      test: superni/task875_emotion_classification/test.json
      text: [definition, input]
      target: output

data: {overlap: keep}  # as published
orders:
  - [samsum, sst2, xsum, outcomes, quoref, evalution, multiwoz, personachat, commonsenseqa, diplomacy,
     glucose, reddit, sciq, sentiment140, emotion]
  - [glucose, commonsenseqa, diplomacy, multiwoz, samsum, sentiment140, sciq, sst2, evalution,
     personachat, outcomes, reddit, quoref, xsum, emotion]
methods: [mocl, per_task, sequential, inc_lora, olora, inflora]
routers: [gaussian]
params: {module: lora, epochs: 100, patience: 100, batch_size: 32}
for_module: {lora: {params: {lr: 3e-4, rank: 4, alpha: 32}}}

published:
  source: >-
    Second-hand: as printed by Liang and Li, 2025 (GainLoRA), with each average the mean of its two orders.
    Those runs choose the epoch on the test rows, and score against one reference drawn at random
  preset: superni_t5
  figures:
    - {method: sequential, average: 7.15, orders: [7.3, 7.0]}
    - {method: inc_lora, average: 14.5, orders: [12.3, 16.7]}
    - {method: olora, average: 29.6, orders: [26.4, 32.8]}
    - {method: inflora, average: 39.7, orders: [39.8, 39.6]}
