description: The paper's Web of Science benchmark, seven fields of abstracts on BERT (needs --data-dir)
backbone: {model: google-bert/bert-base-uncased, max_length: 256, pooling: pooler}

tasks:  # a task for each domain (YL1); its classes are the areas within it (YL2)
  computing:
    download: &download >-
      Download WebOfScience.zip from https://data.mendeley.com/datasets/9rw3vkcfy4/6 and unpack it
      into the folder wos of --data-dir, so that it holds wos/WOS11967/X.txt, YL1.txt and YL2.txt.
    local:
      train: &files {text: wos/WOS11967/X.txt, domain: wos/WOS11967/YL1.txt, label: wos/WOS11967/YL2.txt}
      where: {domain: 0}
      labels: {0: computing 0, 1: computing 1, 2: computing 2, 3: computing 3, 4: computing 4}
  electrical:
    download: *download
    local:
      train: *files
      where: {domain: 1}
      labels: {0: electrical 0, 1: electrical 1, 2: electrical 2, 3: electrical 3, 4: electrical 4}
  psychology:
    download: *download
    local:
      train: *files
      where: {domain: 2}
      labels: {0: psychology 0, 1: psychology 1, 2: psychology 2, 3: psychology 3, 4: psychology 4}
  mechanical:
    download: *download
    local:
      train: *files
      where: {domain: 3}
      labels: {0: mechanical 0, 1: mechanical 1, 2: mechanical 2, 3: mechanical 3, 4: mechanical 4}
  civil:
    download: *download
    local:
      train: *files
      where: {domain: 4}
      labels: {0: civil 0, 1: civil 1, 2: civil 2, 3: civil 3, 4: civil 4}
  medical:
    download: *download
    local:
      train: *files
      where: {domain: 5}
      labels: {0: medical 0, 1: medical 1, 2: medical 2, 3: medical 3, 4: medical 4}
  biochemistry:
    download: *download
    local:
      train: *files
      where: {domain: 6}
      labels: {0: biochemistry 0, 1: biochemistry 1, 2: biochemistry 2, 3: biochemistry 3, 4: biochemistry 4}

data: {validation_share: 0.2, test_share: 0.2, field_names: false}
orders: [[computing, electrical, psychology, mechanical, civil, medical, biochemistry]]
seeds: [0, 1, 2]
methods: [mocl, per_task, sequential, progprompt, epi]
compose: {key_init: uniform}
params: {epochs: 40, patience: 5, batch_size: 8}
for_module: {prefix: {params: {lr: 3e-2, prefix_length: 16}}}

published:
  source: Wang et al., NAACL 2024 (arXiv 2404.00790), Tables 1, 3, 4 and 8
  preset: wos_bert
  total_rows: 11967
  figures:
    - {method: mocl, average: 90.59, orders: [90.59], forward_transfer: 8.9}
    - {method: mocl, router: key, average: 79.23, orders: [79.23]}
    - {method: per_task, average: 82.78, orders: [82.78]}
    - {method: sequential, average: 53.86, orders: [53.86]}
    - {method: progprompt, average: 89.93, orders: [89.93], forward_transfer: 8.4}
    - {method: epi, router: gaussian, average: 77.83, orders: [77.83]}
