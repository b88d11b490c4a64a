description: A method of your own beside two others, each tuned with the same budget
extends: demo
plugins: [./sparse_mocl.py]
methods: [sparse_mocl, mocl, per_task]
params: {temperature: 0.1}
