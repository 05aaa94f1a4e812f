# This role has every right that Quorate may need from the API server. docs/reference/kubernetes.md says which rules each feature needs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quorate
rules:
  # Machine health, remediation and the kubernetes store need this rule.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  # Only `release: "deleteNode"` needs this rule.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [delete]
  # Only the OpenShift stores need the rules from here on.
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
  # This is the common name of the kubeconfig's client certificate.
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: quorate
