// Package fleet works on many nodes from a workstation: it sums up their drains.
package fleet
