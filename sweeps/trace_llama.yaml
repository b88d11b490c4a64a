description: TRACE's eight tasks on Llama-2-7B-Chat, with LoRA modules (needs --data-dir; the model is gated)
backbone: {model: meta-llama/Llama-2-7b-chat-hf, max_length: 1024}

tasks:  # each file holds finished prompts, and a long one loses its start, as in the published runs
  C-STANCE:
    <<: &shared
      template: "{prompt}"
      truncate: start
      max_new_tokens: 512
      download: >-
        Download the benchmark from the link in https://github.com/BeyonderXX/TRACE, and copy its folder
        LLM-CL-Benchmark_5000 into --data-dir, under the name trace.
    metric: exact_match
    local: {train: trace/C-STANCE/train.json, validation: trace/C-STANCE/eval.json,
            test: trace/C-STANCE/test.json, text: prompt, target: answer}
  FOMC:
    <<: *shared
    metric: exact_match
    local: {train: trace/FOMC/train.json, validation: trace/FOMC/eval.json,
            test: trace/FOMC/test.json, text: prompt, target: answer}
  MeetingBank:
    <<: *shared
    metric: rouge_l
    local: {train: trace/MeetingBank/train.json, validation: trace/MeetingBank/eval.json,
            test: trace/MeetingBank/test.json, text: prompt, target: answer}
  Py150:
    <<: *shared
    metric: edit_similarity
    local: {train: trace/Py150/train.json, validation: trace/Py150/eval.json,
            test: trace/Py150/test.json, text: prompt, target: answer}
  ScienceQA:
    <<: *shared
    metric: exact_match
    answer_pattern: '^.'  # the letter of the choice, without the explanation that follows it
    local: {train: trace/ScienceQA/train.json, validation: trace/ScienceQA/eval.json,
            test: trace/ScienceQA/test.json, text: prompt, target: answer}
  NumGLUE-cm:
    <<: *shared
    metric: exact_match
    local: {train: trace/NumGLUE-cm/train.json, validation: trace/NumGLUE-cm/eval.json,
            test: trace/NumGLUE-cm/test.json, text: prompt, target: answer}
  NumGLUE-ds:
    <<: *shared
    metric: exact_match
    local: {train: trace/NumGLUE-ds/train.json, validation: trace/NumGLUE-ds/eval.json,
            test: trace/NumGLUE-ds/test.json, text: prompt, target: answer}
  20Minuten:
    <<: *shared
    metric: sari
    local: {train: trace/20Minuten/train.json, validation: trace/20Minuten/eval.json,
            test: trace/20Minuten/test.json, text: prompt, target: answer}

data:
  validation_per_class: 100  # they only draw the curves, unless you add a search
  overlap: keep  # as published
methods: [mocl, per_task, sequential, olora, no_module]
routers: [gaussian]
params:
  module: lora
  epochs: 5
  batch_size: 128
  keep: last
  clip_norm: 1.0
  tasks: {FOMC: {epochs: 3}, MeetingBank: {epochs: 7}, ScienceQA: {epochs: 3}, 20Minuten: {epochs: 7}}
for_module: {lora: {params: {lr: 1e-4, rank: 8, alpha: 32, dropout: 0.1}}}

published:
  source: >-
    Wang et al., 2023 (TRACE, arXiv 2310.06762). Those runs sample their answers, compare them without
    normalizing, and use another ROUGE-L
  preset: trace_llama
  rows: {C-STANCE: &rows {train: 5000}, FOMC: *rows, MeetingBank: *rows, Py150: *rows, ScienceQA: *rows,
         NumGLUE-cm: *rows, NumGLUE-ds: *rows, 20Minuten: *rows}
  figures:
    - {method: sequential, average: 12.7, orders: [12.7]}
