# Workers that share a topic, and the server that merges their summaries.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - summary
  - deployment.yaml
images:
  - name: rocstream
    newName: registry.example.com/rocstream
    newTag: 0.2.0
