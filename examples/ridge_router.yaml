description: A module for each task, chosen by Any-SSR's ridge router or by the nearest class mean
extends: demo
plugins: [./ridge_router.py]
methods: [epi]
routers: [ridge, gaussian]
params: {ridge_penalty: 10}
