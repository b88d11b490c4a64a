# Results and the model cache. It is a file of its own so that deleting a cluster keeps them.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: mocl-dist
spec:
  accessModes: [ReadWriteMany]
  storageClassName: STORAGE_CLASS  # one that many nodes can mount: NFS, Filestore, EFS, CephFS
  resources:
    requests:
      storage: 100Gi
