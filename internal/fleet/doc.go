// Package fleet works on many nodes from a workstation: it reboots them in turn, and sums up their drains.
//
// A roll holds a Lease, makes requests and watches. The agents drain and reboot, so a node whose roll is
// lost still comes back. plan.go orders the nodes, roll.go goes through them, and reboot.go follows one.
package fleet
