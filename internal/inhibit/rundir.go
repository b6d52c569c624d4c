package inhibit

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/nodeagent/nodeagent/internal/host"
)

// The files through which the agent, the keeper and Hold talk. Each has one kind of writer.
const (
	presenceFile = "agent-present"
	stoppedFile  = "agent-stopped"
	agentFile    = "agent-shutdown.json"
	keeperFile   = "keeper-shutdown.json"
	stoppingFile = "stopping.json" // nodeagent-stop.service names it too
)

// bootID guards against a run directory that outlives a reboot.
var bootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(id)
})

// pendingShutdown is what a process knows of one shutdown.
type pendingShutdown struct {
	Kind  string  `json:"kind"`  // poweroff, reboot and so on; empty if logind does not say
	Idle  instant `json:"idle"`  // no shutdown was pending then
	Start instant `json:"start"` // when it was first seen
	Ends  instant `json:"ends"`  // when logind stops waiting
}

// record is a pendingShutdown on disk, with what the agent has to tell the keeper.
type record struct {
	pendingShutdown
	Boot     string  `json:"boot"`
	Written  instant `json:"written"`
	Deadline instant `json:"deadline,omitempty"`
	Released bool    `json:"released,omitempty"`
}

type runDir string

func (d runDir) path(name string) string { return filepath.Join(string(d), name) }

func (d runDir) create() error { return os.MkdirAll(string(d), 0o700) }

func (d runDir) announce() error {
	_ = d.remove(stoppedFile) // If it stays, the keeper ignores it once the agent has recorded a shutdown.
	if d.agentPresent() {
		return nil
	}
	if err := d.create(); err != nil {
		return err
	}
	return host.WriteFile(d.path(presenceFile), []byte(bootID()), 0o644)
}

func (d runDir) agentPresent() bool {
	id, err := os.ReadFile(d.path(presenceFile))
	return err == nil && string(id) == bootID()
}

// agentStopped tells an agent that was stopped from one that crashed, which somebody will restart.
func (d runDir) agentStopped() bool {
	_, err := os.Stat(d.path(stoppedFile))
	return err == nil
}

func (d runDir) write(name string, r record) error {
	r.Boot, r.Written = bootID(), now()
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return host.WriteFile(d.path(name), data, 0o644)
}

// read returns a record only if it is whole, from this boot, and newer than the last moment at
// which the caller saw no shutdown pending.
func (d runDir) read(name string, idle instant) (record, bool) {
	var r record
	data, err := os.ReadFile(d.path(name))
	if err != nil || json.Unmarshal(data, &r) != nil || r.Boot != bootID() || r.Written <= idle {
		return record{}, false
	}
	return r, true
}

func (d runDir) remove(name string) error {
	if err := os.Remove(d.path(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// StandDown tells the keeper that no agent will answer a shutdown, so it drops its lock.
// An agent whose shutdown trigger is off calls this in place of Watch.
func StandDown(dir string) error {
	return errors.Join(runDir(dir).remove(presenceFile), runDir(dir).remove(agentFile))
}
