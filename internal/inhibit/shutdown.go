// Package inhibit delays a shutdown through systemd-logind until the node has drained.
package inhibit

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/nodeagent/nodeagent/internal/notice"
)

type Options struct {
	DropInDir, RunDir string
	ConfigDirs        []string
	Log               *slog.Logger
	OnChange          func()
}
type KeeperOptions struct {
	RunDir string
	Log    *slog.Logger
}
type Status struct {
	Held            bool
	Cap             time.Duration
	KubeletInhibits bool
	Problem         string
}
type Shutdown struct{}

func New(Options) *Shutdown                                 { return &Shutdown{} }
func (*Shutdown) Watch(ctx context.Context, _ notice.Inbox) { <-ctx.Done() }
func (*Shutdown) SetTimeout(time.Duration)                  {}
func (*Shutdown) PublishDeadline(time.Time)                 {}
func (*Shutdown) Status() Status                            { return Status{Problem: "not implemented"} }
func (*Shutdown) Cleanup() error                            { return errors.ErrUnsupported }
func Keep(context.Context, KeeperOptions) error             { return errors.ErrUnsupported }
func StandDown(string) error                                { return errors.ErrUnsupported }
