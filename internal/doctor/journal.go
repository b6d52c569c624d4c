package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/journal"
)

// Journal is where a drain records what it must undo.
type Journal struct {
	Dir string
	// LastErr is why the agent's last write failed, if it did.
	LastErr     error
	ObserveOnly bool
}

// Check reads the file, and asks the kernel whether it could be written.
func (j Journal) Check(context.Context) []api.Check {
	const lost = ", so targets are not restored after a reboot: "
	makeWritable := "make " + j.Dir + " on the node a writable directory, on a disk with free space"
	if err := writable(j.Dir); err != nil {
		return records.Fail("the journal cannot be written"+lost+err.Error(), makeWritable)
	}
	if j.LastErr != nil {
		return records.Fail(j.LastErr.Error(), makeWritable+", and restart the agent")
	}
	record, err := journal.Read(j.Dir)
	aside := journal.SetAside(j.Dir)
	switch {
	case err != nil:
		return records.Fail("the journal cannot be read"+lost+err.Error(),
			"see that the node is in its load balancers, then remove journal.json from "+j.Dir)
	case len(aside) > 0:
		return records.Warn("a journal that could not be read was set aside, and what it recorded was not undone",
			"see that the node is in its load balancers, then remove "+aside[0])
	case j.ObserveOnly && (record.Drain != nil || len(record.Removals) > 0):
		return records.Fail("an earlier drain has not been undone, and an agent that only observes leaves it so",
			"turn observeOnly off until the node is back in service")
	}
	return records.Pass(j.Dir + " can be read and written")
}

// writable goes by the parent of a directory that the first write will make.
func writable(dir string) error {
	err := unix.Access(dir+"/.", unix.W_OK)
	if parent := filepath.Dir(dir); errors.Is(err, fs.ErrNotExist) && parent != dir {
		return writable(parent)
	}
	var disk unix.Statfs_t
	if err == nil && unix.Statfs(dir, &disk) == nil && disk.Blocks > 0 && disk.Bfree == 0 {
		err = unix.ENOSPC
	}
	if err != nil {
		return fmt.Errorf("%s: %w", dir, err)
	}
	return nil
}
