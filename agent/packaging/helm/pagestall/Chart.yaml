apiVersion: v2
name: pagestall
description: An eBPF agent on every node that tells why a process's threads stall
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
