description: The paper's tweet sentiment benchmark in 12 African languages, on AfroXLMR-large
backbone: {model: Davlan/afro-xlmr-large, max_length: 128, pooling: mean}  # it has no trained pooler

tasks:  # the paper calls them am, dz, ma, ha, ig, kr, pcm, pt, sw, ts, twi and yo
  amh:
    <<: &shared {hub: masakhane/afrisenti, validation: validation, text: tweet, metric: weighted_f1}
    hub_config: amh
    local: {train: afrisenti/amh/train.tsv, validation: afrisenti/amh/dev.tsv, test: afrisenti/amh/test.tsv,
            text: tweet}
  arq:
    <<: *shared
    hub_config: arq
    local: {train: afrisenti/arq/train.tsv, validation: afrisenti/arq/dev.tsv, test: afrisenti/arq/test.tsv,
            text: tweet}
  ary:
    <<: *shared
    hub_config: ary
    local: {train: afrisenti/ary/train.tsv, validation: afrisenti/ary/dev.tsv, test: afrisenti/ary/test.tsv,
            text: tweet}
  hau:
    <<: *shared
    hub_config: hau
    local: {train: afrisenti/hau/train.tsv, validation: afrisenti/hau/dev.tsv, test: afrisenti/hau/test.tsv,
            text: tweet}
  ibo:
    <<: *shared
    hub_config: ibo
    local: {train: afrisenti/ibo/train.tsv, validation: afrisenti/ibo/dev.tsv, test: afrisenti/ibo/test.tsv,
            text: tweet}
  kin:
    <<: *shared
    hub_config: kin
    local: {train: afrisenti/kin/train.tsv, validation: afrisenti/kin/dev.tsv, test: afrisenti/kin/test.tsv,
            text: tweet}
  pcm:
    <<: *shared
    hub_config: pcm
    local: {train: afrisenti/pcm/train.tsv, validation: afrisenti/pcm/dev.tsv, test: afrisenti/pcm/test.tsv,
            text: tweet}
  por:
    <<: *shared
    hub_config: por
    local: {train: afrisenti/por/train.tsv, validation: afrisenti/por/dev.tsv, test: afrisenti/por/test.tsv,
            text: tweet}
  swa:
    <<: *shared
    hub_config: swa
    local: {train: afrisenti/swa/train.tsv, validation: afrisenti/swa/dev.tsv, test: afrisenti/swa/test.tsv,
            text: tweet}
  tso:
    <<: *shared
    hub_config: tso
    local: {train: afrisenti/tso/train.tsv, validation: afrisenti/tso/dev.tsv, test: afrisenti/tso/test.tsv,
            text: tweet}
  twi:
    <<: *shared
    hub_config: twi
    local: {train: afrisenti/twi/train.tsv, validation: afrisenti/twi/dev.tsv, test: afrisenti/twi/test.tsv,
            text: tweet}
  yor:
    <<: *shared
    hub_config: yor
    local: {train: afrisenti/yor/train.tsv, validation: afrisenti/yor/dev.tsv, test: afrisenti/yor/test.tsv,
            text: tweet}

data: {field_names: false, overlap: keep}  # as published: over a fifth of pcm's and twi's test rows are in training
orders:
  - [amh, arq, hau, ibo, kin, ary, pcm, por, swa, tso, twi, yor]
  - [ary, pcm, kin, por, ibo, swa, hau, tso, arq, twi, amh, yor]
  - [amh, arq, hau, ary, ibo, kin, swa, tso, twi, yor, pcm, por]
seeds: [0, 1, 2]
methods: [mocl, per_task, sequential, progprompt, epi]
compose: {key_init: uniform}
params: {epochs: 40, patience: 5, batch_size: 8}
for_module: {prefix: {params: {lr: 2e-4, prefix_length: 8}}}

published:
  source: Wang et al., NAACL 2024 (arXiv 2404.00790), Tables 1, 3, 4 and 9
  preset: afrisenti_xlmr
  rows:
    amh: {train: 5984, test: 1999}
    arq: {train: 1651, test: 958}
    ary: {train: 5583, test: 2961}
    hau: {train: 14172, test: 5303}
    ibo: {train: 10192, test: 3682}
    kin: {train: 3302, test: 1026}
    pcm: {train: 5121, test: 4154}
    por: {train: 3063, test: 3662}
    swa: {train: 1810, test: 748}
    tso: {train: 804, test: 254}
    twi: {train: 3481, test: 949}
    yor: {train: 8522, test: 4515}
  figures:
    - {method: mocl, average: 56.77, orders: [57.05, 56.52, 56.74], forward_transfer: 4.8}
    - {method: mocl, router: key, average: 45.62, orders: [45.57, 44.32, 46.95]}
    - {method: per_task, average: 52.41, orders: [52.41, 52.41, 52.41]}
    - {method: sequential, average: 6.17, orders: [5.62, 6.52, 6.30]}
    - {method: progprompt, average: 49.07, orders: [50.16, 46.74, 50.30], forward_transfer: -3.5}
    - {method: epi, router: gaussian, average: 43.10, orders: [41.49, 42.65, 45.16]}
