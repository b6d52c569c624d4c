package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

// logsKeptFor bounds the disk that failed tests take.
const logsKeptFor = 7 * 24 * time.Hour

// PodLog returns what a container has written on this node, oldest first, in every pod whose name starts with podPrefix.
// It spans restarts, and works while the node is off. It is empty if there is no log: kubelet removes those of a
// deleted pod, and all but the last of a container's earlier runs.
func (n *Node) PodLog(namespace, podPrefix, container string) string {
	paths, _ := filepath.Glob(filepath.Join(n.disk(), "var/log/pods", namespace+"_"+podPrefix+"*", container, "*.log"))
	var runs []string
	for _, path := range paths {
		if content, err := os.ReadFile(path); err == nil {
			runs = append(runs, string(content))
		}
	}
	slices.Sort(runs) // each starts with a timestamp
	return decodeCRILog(strings.Join(runs, ""))
}

// decodeCRILog takes lines of the form "TIME STREAM TAG TEXT", in which the tag P marks a part of a long line.
func decodeCRILog(log string) string {
	var text strings.Builder
	for line := range strings.Lines(log) {
		fields := strings.SplitN(line, " ", 4)
		if len(fields) < 4 {
			continue
		}
		if fields[2] == "P" {
			fields[3] = strings.TrimSuffix(fields[3], "\n")
		}
		text.WriteString(fields[3])
	}
	return text.String()
}

// Journal returns the node's systemd journal over all its boots, and works while the node is off.
// The arguments go to journalctl, as in Journal("-u", "kubelet").
func (n *Node) Journal(args ...string) string {
	n.cluster.t.Helper()
	text, err := readJournal(n.disk(), args...)
	n.cluster.must(err)
	return text
}

// readJournal uses the node's own journalctl, as the host may have none.
func readJournal(disk string, args ...string) (string, error) {
	cmd := exec.Command("/usr/bin/journalctl", append([]string{"--directory=/var/log/journal", "--output=short-precise"}, args...)...)
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Chroot: disk}
	text, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("journalctl: %w: %s", err, text)
	}
	return string(text), nil
}

func (c *Cluster) keepLogs() {
	overview, overviewErr := c.TryKubectl("get", "nodes,pods,services,endpointslices,events", "-A", "-o", "wide", "--request-timeout=5s")
	objects, objectsErr := c.TryKubectl("get", "nodes,pods", "-A", "-o", "yaml", "--request-timeout=5s")
	dir, err := saveLogs(c.t.Name())
	if dir != "" {
		err = errors.Join(err, writeFiles(dir, map[string]string{"overview.txt": overview, "objects.yaml": objects}))
		c.t.Logf("logs are in %s", dir)
	}
	if err := errors.Join(overviewErr, objectsErr, err); err != nil {
		c.t.Logf("some logs are missing: %v", err)
	}
}

// saveLogs copies the running cluster's logs out of the lab. It needs nothing but the cluster's files.
func saveLogs(name string) (string, error) {
	removeOldLogs()
	name = regexp.MustCompile(`[^\w-]+`).ReplaceAllString(name, "_")
	dir := cachePath("logs", time.Now().Format("20060102-150405-")+name)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	files := map[string]string{}
	var failures []error
	add := func(name, path string) {
		content, err := os.ReadFile(path)
		files[name], failures = string(content), append(failures, err)
	}
	logs, _ := filepath.Glob(clusterDir + "/*.log")
	for _, path := range logs {
		add(filepath.Base(path), path)
	}
	disks, _ := filepath.Glob(clusterDir + "/n?/root")
	for _, disk := range disks {
		node := filepath.Base(filepath.Dir(disk))
		journal, err := readJournal(disk)
		files[node+"-journal.log"], failures = journal, append(failures, err)
		pods := disk + "/var/log/pods"
		logs, _ := filepath.Glob(pods + "/*/*/*.log")
		for _, path := range logs {
			add(node+"-pods"+strings.TrimPrefix(path, pods), path)
		}
	}
	return dir, errors.Join(append(failures, writeFiles(dir, files))...)
}

func removeOldLogs() {
	entries, _ := os.ReadDir(cachePath("logs"))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > logsKeptFor {
			_ = os.RemoveAll(cachePath("logs", entry.Name()))
		}
	}
}
