//go:build !linux

package haproxy

import "syscall"

func endWithParent() *syscall.SysProcAttr { return nil }
