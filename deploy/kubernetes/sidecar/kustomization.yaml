# rocstream beside a model server. Put your own Deployment in place of model-server.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - model-server.yaml
patches:
  - path: sidecar.yaml
configMapGenerator:
  - name: rocstream-sidecar
    files: [rocstream.toml]
images:
  - name: rocstream
    newName: registry.example.com/rocstream
    newTag: 0.2.0
