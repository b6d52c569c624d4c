package haproxy

import "syscall"

// endWithParent keeps a test that crashes from leaving HAProxy behind.
func endWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
