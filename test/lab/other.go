//go:build !linux

package lab

import "syscall"

// These let the scenarios compile anywhere, so that Main can say what it needs.

func runSandbox([]archive) (int, error)    { return 0, checkMachine() }
func runInit() (int, error)                { return 0, checkMachine() }
func becomeNode() error                    { return checkMachine() }
func nodeNamespaces() *syscall.SysProcAttr { return nil }
func unifiedCgroups() bool                 { return false }
func unmount(string) error                 { return checkMachine() }
func mountDisk(_, _ string) error          { return checkMachine() }
