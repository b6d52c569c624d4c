package journal

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
)

// BootID names this boot of the node. It is kept in runDir, which a reboot empties: where nodes
// are containers, the kernel's own ID is shared by them all and outlives their reboots.
func BootID(runDir string) string {
	path := filepath.Join(runDir, "boot")
	if id, err := os.ReadFile(path); err == nil && len(id) > 0 {
		return string(id)
	}
	id := rand.Text()
	if os.MkdirAll(runDir, 0o700) == nil && os.WriteFile(path, []byte(id), 0o600) == nil {
		return id
	}
	kernelID, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(kernelID))
}
