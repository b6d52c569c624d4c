package lab

// KubectlPath is for a scenario that runs a plug-in, before whose name kubectl takes no flag.
func KubectlPath() string { return kubernetesProgram("kubectl") }
