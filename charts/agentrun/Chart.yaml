apiVersion: v2
name: agentrun
description: Gives a language model a disposable computer, as a gVisor pod.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
