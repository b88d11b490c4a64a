description: trace_llama cut down for one CPU core, on a sample of TRACE's reasoning variant
extends: trace_llama
backbone: {model: HuggingFaceTB/SmolLM2-135M, max_length: 64, precision: bf16}

# The variant's training answers begin with long reasoning. Its test files have bare answers, as the official
# files do, so each task trains on one half of its test file and is scored on the other half.
tasks:
  C-STANCE: {max_new_tokens: 4, local: {<<: &half {validation: null, test: null}, train: trace/C-STANCE/test.json}}
  FOMC: {max_new_tokens: 4, local: {<<: *half, train: trace/FOMC/test.json}}
  MeetingBank: {max_new_tokens: 24, local: {<<: *half, train: trace/MeetingBank/test.json}}
  Py150: {max_new_tokens: 24, local: {<<: *half, train: trace/Py150/test.json}}
  NumGLUE-cm: {max_new_tokens: 8, local: {<<: *half, train: trace/NumGLUE-cm/test.json}}
  NumGLUE-ds: {max_new_tokens: 8, local: {<<: *half, train: trace/NumGLUE-ds/test.json}}
  20Minuten: {max_new_tokens: 24, local: {<<: *half, train: trace/20Minuten/test.json}}
  ScienceQA: {max_new_tokens: 4, local: {train: null, validation: null}}
data: {test_share: 0.5, validation_share: 0, validation_per_class: null}
evaluate: {held_out: [ScienceQA]}

methods: [sequential, no_module]
params: {epochs: 2, batch_size: 4, tasks: null}
for_module: {lora: {params: {lr: 1e-3}}}
