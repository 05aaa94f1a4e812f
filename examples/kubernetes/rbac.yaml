# All that Quorate may ask of the API server. docs/reference/kubernetes.md says which rules each feature needs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quorate
rules:
  # Machine health, remediation and the kubernetes store.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  # Only for `release: "deleteNode"`.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [delete]
  # Only for the OpenShift stores.
  - apiGroups: [network.openshift.io]
    resources: [hostsubnets]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [network.openshift.io]
    resources: [clusternetworks]
    resourceNames: [default]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: quorate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: quorate
subjects:
  # The common name of the kubeconfig's client certificate.
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: quorate
