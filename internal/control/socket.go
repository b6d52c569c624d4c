package control

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

const (
	socketName = "control.sock"
	maxCallers = 32
	// transferWithin bounds the sending of a question, and of an answer.
	transferWithin = 5 * time.Second
)

// ServeSocket answers one question on each connection to the socket in runDir, until ctx ends.
func ServeSocket(ctx context.Context, runDir string, handle Handler) error {
	listener, err := listen(runDir)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	callers := make(chan struct{}, maxCallers)
	for ctx.Err() == nil {
		conn, err := listener.AcceptUnix()
		if err != nil {
			step.Pause(ctx, nil, time.Second) // out of descriptors, for now
			continue
		}
		select {
		case callers <- struct{}{}:
			go func() {
				reply(conn, answerCaller(ctx, conn, handle))
				<-callers
			}()
		default:
			reply(conn, Answer{Error: tooManyQuestions})
		}
	}
	return nil
}

func listen(runDir string) (*net.UnixListener, error) {
	path := filepath.Join(runDir, socketName)
	if err := os.MkdirAll(runDir, 0o700); err != nil {
		return nil, err
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return nil, err
	}
	// By the time that this agent stops, the name may be its successor's.
	listener.SetUnlinkOnClose(false)
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

func answerCaller(ctx context.Context, conn *net.UnixConn, handle Handler) Answer {
	// The file's mode is set only after it is made, so the caller is checked as well.
	if uid, err := callerOf(conn); err != nil || uid != 0 && uid != os.Geteuid() {
		return Answer{Error: onlyRoot}
	}
	var question Question
	_ = conn.SetReadDeadline(time.Now().Add(transferWithin))
	if err := json.NewDecoder(io.LimitReader(conn, maxQuestion)).Decode(&question); err != nil {
		return Answer{Error: "the question cannot be read"}
	}
	ctx, cancel := context.WithTimeout(ctx, answerWithin)
	defer cancel()
	return handle(ctx, question)
}

const onlyRoot = "only root may talk to the agent on this node: use sudo"

func callerOf(conn *net.UnixConn) (uid int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var caller *unix.Ucred
	controlErr := raw.Control(func(fd uintptr) { caller, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err := errors.Join(controlErr, err); err != nil {
		return 0, err
	}
	return int(caller.Uid), nil
}

func reply(conn net.Conn, answer Answer) {
	_ = conn.SetWriteDeadline(time.Now().Add(transferWithin))
	_ = json.NewEncoder(conn).Encode(answer) // a caller that has gone needs none
	_ = conn.Close()
}
