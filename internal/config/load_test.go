package config

import (
	"encoding/binary"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"
)

func sample(t testing.TB) (string, Config) {
	t.Helper()
	text, err := os.ReadFile("testdata/sample.yaml")
	if err != nil {
		t.Fatal(err)
	}
	c := Default()
	c.Timeout, c.ControlPlane, c.Listen = 10*time.Minute, true, "127.0.0.1:9000"
	c.NodeGroups = []NodeGroup{{Selector: "pool=ingress", Timeout: 20 * time.Minute}, {Selector: "!spot, tier in (batch, ci)", Timeout: 90 * time.Second}}
	c.Log.Level, c.Log.Format = "debug", "json"
	c.Triggers.Shutdown, c.Triggers.Taints = false, []string{"example.com/leaving"}
	c.Traffic.HostPorts, c.Pods.MaxReplacements = []uint16{80, 443}, 3
	c.AWS.ClusterName, c.AWS.ScheduledEvents.LeadTime = "prod", 90*time.Minute
	return string(text), c
}

func wantConfig(t *testing.T, text string, want Config) {
	t.Helper()
	if got, err := Read("", strings.NewReader(text)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%q:\n got %+v, %v\nwant %+v", text, got, err, want)
	}
}

func toUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestEmptyFileGivesTheDefaults(t *testing.T) {
	for _, text := range []string{"", "\n \n", "# nothing\n", "---\n", "{}", "null", "\ufeff", "log:\nnodeGroups: []\naws:\n  clusterName:\n"} {
		wantConfig(t, text, Default())
	}
}

func TestUntidyFilesReadLikeTheCleanOne(t *testing.T) {
	clean, want := sample(t)
	edit := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	for _, text := range []string{
		clean, "\ufeff" + clean, "---\n" + clean + "---\n", strings.TrimSpace(clean),
		toUTF16(edit("\n", "\r\n"), binary.LittleEndian), toUTF16(clean, binary.BigEndian),
		edit("\n", "\r\n"), edit("\n", "\r"), edit("\n", " \t\n # note\n"), edit("é", "\xe9"),
		edit("timeout", "Timeout", "aws:", "AWS:", "hostPorts", "hostports", "debug", "DEBUG", "json", "Json"),
		edit("true", "Yes", "false", `"off"`, "443", "'443'", "10m", "!!str 10m"),
		edit("- selector: pool", "- &first\n    selector: pool", `- selector: "`, "- <<: *first\n    selector: \""),
	} {
		wantConfig(t, text, want)
	}
}

func TestProblemsNameTheLineTheKeyAndTheFix(t *testing.T) {
	for text, want := range map[string]string{
		"timout: 5m":                        `line 1: unknown key "timout"; did you mean "timeout"?`,
		"pods:\n  replace_first: no":        `line 2: pods: unknown key "replace_first"; did you mean "replaceFirst"?`,
		"idleAfter: 5m":                     `did you mean "idleAfter" indented under traffic?`,
		"log.level: warn":                   `did you mean "level" indented under log?`,
		"log:\n  listen: :80":               `did you mean "listen" at the top level, or "listen" indented under metrics?`,
		"log:\n  zebra: 1":                  `the keys here are level, format`,
		"timeout: 300":                      `line 1: timeout: "300" has no unit: write 300s`,
		"timeout: 5 minutes":                `timeout: found "5 minutes", want a duration such as`,
		"timeout: -5m":                      `line 1: timeout: found -5m, want a duration from 1s to 24h`,
		"timeout: 5ms":                      `found 5ms, want a duration from 1s`,
		"timeout:":                          `timeout: has no value`,
		"timeout: [5m]":                     `timeout: found a list`,
		"timeout: 5m\nTimeout: 6m":          `line 2: key "Timeout" is already set on line 1`,
		"timeout: 5m\n---\ntimeout: 6m":     `line 2: a second YAML document`,
		"log:\n\tlevel: info":               `line 2: indented with a tab`,
		"log:\n  level: info\n   a: b":      `line 3: not valid YAML`,
		"```yaml\ntimeout: 5m":              `line 1: a Markdown fence`,
		"log:\n\t# note\n  level: info":     `line 2: indented with a tab`,
		"log:\n\u00a0\u00a0level: info":     `line 2: unknown key "\u00a0\u00a0level"`,
		"timeout:\u00a05m\nlog: {}":         `line 1: holds a no-break space`,
		"timeout=5m":                        `line 1: found "timeout=5m", want lines of "key: value"`,
		"t\x00i\x00":                        `line 1: control character U+0000`,
		"controlPlane: maybe":               `want true or false`,
		"log: {level: loud}":                `log.level: found "loud", want one of debug, info, warn, error`,
		"listen: 8080":                      `listen: found "8080", want an IP address and a port`,
		"listen: 127.0.0.1:70000":           `want an IP address and a port`,
		"traffic: {hostPorts: [80, 65536]}": `traffic.hostPorts[1]: found "65536", want a port`,
		"traffic: {hostPorts: [0]}":         `traffic.hostPorts[0]: found 0`,
		"traffic: {hostPorts: 80}":          `traffic.hostPorts: found "80", want a list`,
		"pods: {maxReplacements: -1}":       `found -1, want a number from 1`,
		"triggers: {taints: ['a=b']}":       `want a taint's key alone`,
		"aws: {clusterName: “prod”}":        `want a cluster's name`,
		"aws: {clusterName: caf\xe9}":       `save the file as UTF-8`,
		"aws: {targetGroups: [a b]}":        `want a target group's name or ARN`,

		"nodeGroups:\n- selector: a in b\n  timeout: 1m":  `line 2: nodeGroups[0].selector: found "a in b", want a label selector`,
		"nodeGroups:\n- selector: !spot\n  timeout: 1m":   `put the value in quotes`,
		"nodeGroups:\n- selector: ! spot\n  timeout: 1m":  `put the value in quotes`,
		"nodeGroups:\n- timeout: 1m":                      `line 2: nodeGroups[0].selector: found ""`,
		"nodeGroups:\n- selector: a=b":                    `line 2: nodeGroups[0].timeout: found 0s`,
		"nodeGroups:\n- selector: a=b\n  timeot: 1m":      `line 3: nodeGroups[0]: unknown key "timeot"`,
		"nodeGroups:\n- selector: a=b\n  timeout: a week": `line 3: nodeGroups[0].timeout: found "a week"`,
	} {
		_, err := Read("", strings.NewReader(text))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%q:\n got %v\nwant one problem with %s", text, err, want)
		}
	}
}

func TestAllProblemsComeAtOnceAndInOrder(t *testing.T) {
	_, err := Read("a.yaml", strings.NewReader("log:\n  levl: x\n  format: xml\ntimeout: 5\nlisen: x\n"))
	lines := strings.Split(fmt.Sprint(err), "\n")
	if len(lines) != 4 {
		t.Fatal(err)
	}
	for i, line := range lines {
		if !strings.HasPrefix(line, fmt.Sprintf("a.yaml: line %d: ", i+2)) {
			t.Error(line)
		}
	}
}

func TestAliasBombsAreRefused(t *testing.T) {
	laughs := "nodeGroups:\n- &a0 {selector: a, timeout: 1m}\n"
	for i := range 30 {
		laughs += fmt.Sprintf("- &a%d {<<: [*a%d, *a%[2]d, *a%[2]d]}\n", i+1, i)
	}
	long := "triggers: {taints: [&a " + strings.Repeat("x", 500_000) + strings.Repeat(", *a", 5000) + "]}"
	for _, text := range []string{laughs, long, "&a {<<: *a}"} {
		if _, err := Read("", strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), "aliases expand") {
			t.Errorf("%.40q: %.200v", text, err)
		}
	}
}

type endless struct{ read int }

func (e *endless) Read(p []byte) (int, error) {
	e.read += len(p)
	return len(p), nil
}

func TestSizeLimit(t *testing.T) {
	wantConfig(t, strings.Repeat("#", MaxSize), Default())
	var stream endless
	if _, err := Read("x", &stream); err == nil || !strings.Contains(err.Error(), "1 MiB") || stream.read > MaxSize+1 {
		t.Errorf("read %d bytes: %v", stream.read, err)
	}
}

func TestValidate(t *testing.T) {
	if err := report("", new(Default()).check()); err != nil {
		t.Error(err)
	}
	if err := report("", new(Config).check()); err == nil || !strings.HasPrefix(err.Error(), "timeout: ") {
		t.Errorf("the zero value: %v", err)
	}
}

func TestALoneExclamationMarkIsFoundHoweverTheFileIsSaved(t *testing.T) {
	const text = "nodeGroups:\n- selector: ! spot\n  timeout: 1m\n"
	for _, saved := range []string{
		"\ufeff" + text, strings.ReplaceAll(text, "\n", "\r\n"), strings.ReplaceAll(text, "\n", "\r"), toUTF16(text, binary.LittleEndian),
	} {
		if _, err := Read("", strings.NewReader(saved)); !strings.Contains(fmt.Sprint(err), `line 2: nodeGroups[0].selector: YAML takes a leading "!"`) {
			t.Errorf("%q: %v", saved, err)
		}
	}
}
