# rocstream in a pod of its own, reading Kafka.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - statefulset.yaml
  - service.yaml
labels:
  - includeSelectors: true
    pairs:
      app.kubernetes.io/name: rocstream
      rocstream/job: standalone
configMapGenerator:
  - name: rocstream
    files: [rocstream.toml]
images:
  - name: rocstream
    newName: registry.example.com/rocstream
    newTag: 0.2.0
