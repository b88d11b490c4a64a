description: How the strengths of LwF and N-LoRA change forgetting, with all methods at one learning rate
extends: all_methods.yaml
routers: []
search: null
variants:
  variant:
    none: {methods: [sequential, inc_lora]}
    weak: {methods: [lwf, nlora], params: {lwf_strength: 0.1, nlora_strength: 1e-5}}
    default: {methods: [lwf, nlora]}
    strong: {methods: [lwf, nlora], params: {lwf_strength: 10, nlora_strength: 1e-3}}
