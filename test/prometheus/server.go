package prometheus

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"
)

// address is free, as the lab has a network of its own.
const address = "127.0.0.1:9090"

// Start runs a Prometheus until the test ends. It scrapes the targets, and evaluates the rules, every second.
func Start(t testing.TB, rulesFile string, targets ...string) {
	t.Helper()
	dir := t.TempDir()
	rulesFile, _ = filepath.Abs(rulesFile)
	list, _ := json.Marshal(targets)
	settings := fmt.Sprintf("{global: {scrape_interval: 1s, evaluation_interval: 1s}, rule_files: [%q],"+
		" scrape_configs: [{job_name: agents, static_configs: [{targets: %s}]}]}", rulesFile, list)
	if err := os.WriteFile(dir+"/prometheus.yaml", []byte(settings), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(Program(t, "prometheus"), "--config.file="+dir+"/prometheus.yaml", "--storage.tsdb.path="+dir+"/data",
		"--web.listen-address="+address, "--log.level=warn")
	cmd.Stderr = t.Output()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
}

// Series is one line of a query's result.
type Series struct {
	Labels map[string]string
	Value  float64
}

// Query evaluates an expression as of a moment.
func Query(expression string, at time.Time) ([]Series, error) {
	client := http.Client{Timeout: 10 * time.Second}
	response, err := client.PostForm("http://"+address+"/api/v1/query", url.Values{"query": {expression}, "time": {at.Format(time.RFC3339Nano)}})
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var reply struct {
		Error string
		Data  struct {
			Result []struct {
				Metric map[string]string
				Value  [2]json.Number
			}
		}
	}
	if err := json.NewDecoder(response.Body).Decode(&reply); err != nil {
		return nil, fmt.Errorf("%s: %s: %w", expression, response.Status, err)
	}
	if reply.Error != "" {
		return nil, fmt.Errorf("%s: %s", expression, reply.Error)
	}
	var all []Series
	for _, result := range reply.Data.Result {
		value, _ := strconv.ParseFloat(result.Value[1].String(), 64)
		all = append(all, Series{Labels: result.Metric, Value: value})
	}
	return all, nil
}
