package config

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxValues bounds the work that aliases can cause. A long value counts as several.
const maxValues = 20_000

// decoder fills a struct from YAML by its yaml tags. Unlike the library's, it ignores letter case
// in keys, goes on after a fault, and remembers where each value stood.
type decoder struct {
	root     reflect.Type
	source   [][]rune // by line; nil if the text can hold no tag
	values   int
	lines    map[string]int
	failed   map[string]bool
	problems []problem
}

func newDecoder(text string, root reflect.Type) *decoder {
	d := &decoder{root: root, lines: map[string]int{}, failed: map[string]bool{}}
	if strings.Contains(text, "!") {
		for _, line := range lineBreak.Split(text, -1) {
			d.source = append(d.source, []rune(line))
		}
	}
	return d
}

func (d *decoder) fail(n *yaml.Node, path, text string) {
	d.failed[path] = true
	d.problems = append(d.problems, problem{n.Line, path, text})
}

// addWithLines gives validation problems their lines, and drops those about a value that could not be decoded.
func (d *decoder) addWithLines(problems []problem) {
	for _, p := range problems {
		echo := false
		for path := p.path; path != "" && p.line == 0; path = parent(path) {
			p.line, echo = d.lines[path], echo || d.failed[path]
		}
		if !echo {
			d.problems = append(d.problems, p)
		}
	}
}

func (d *decoder) exhausted() bool { return d.values > maxValues }

// visit follows an alias. It returns nil once too much has been visited.
func (d *decoder) visit(n *yaml.Node) *yaml.Node {
	if d.exhausted() {
		return nil
	}
	target := n
	if n.Kind == yaml.AliasNode {
		target = n.Alias
	}
	if d.values += 1 + len(target.Value)/50; d.exhausted() {
		d.problems = []problem{{line: n.Line, text: fmt.Sprintf("more than %d values, counting what aliases expand to", maxValues)}}
		return nil
	}
	return target
}

// tagged looks at the source too: the library drops a lone "!", turning "! spot" into "spot".
func (d *decoder) tagged(n *yaml.Node) bool {
	if n.Style&yaml.TaggedStyle != 0 {
		return !slices.Contains([]string{"!!str", "!!int", "!!bool", "!!float", "!!null", "!!seq", "!!map"}, n.Tag)
	}
	line, column := n.Line-1, n.Column-1
	return n.Kind == yaml.ScalarNode && line >= 0 && line < len(d.source) &&
		column >= 0 && column < len(d.source[line]) && d.source[line][column] == '!'
}

func (d *decoder) decode(n *yaml.Node, v reflect.Value, path string) {
	d.lines[path] = n.Line
	if n = d.visit(n); n == nil {
		return
	}
	kind := v.Kind()
	switch {
	case d.tagged(n):
		d.fail(n, path, `YAML takes a leading "!" for a tag: put the value in quotes`)
	case isNull(n):
		// An empty section is common. An empty value is more likely a slip in a template.
		if kind != reflect.Struct && kind != reflect.Slice && (kind != reflect.String || !v.IsZero()) {
			d.fail(n, path, "has no value: give "+describe(v.Type())+", or remove the line")
		}
	case kind == reflect.Struct && n.Kind == yaml.MappingNode:
		d.eachPair(n, path, func(key, value *yaml.Node) { d.decodeField(key, value, v, path) })
	case kind == reflect.Slice && n.Kind == yaml.SequenceNode:
		v.SetZero()
		for i := 0; i < len(n.Content) && !d.exhausted(); i++ {
			v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
			d.decode(n.Content[i], v.Index(i), element(path, i))
		}
	case n.Kind == yaml.ScalarNode:
		if err := setScalar(v, n.Value); err != nil {
			d.fail(n, path, err.Error())
		}
	case n.Kind == yaml.SequenceNode:
		d.fail(n, path, "found a list, want "+describe(v.Type()))
	default:
		d.fail(n, path, "found keys, want "+describe(v.Type()))
	}
}

func (d *decoder) decodeField(key, value *yaml.Node, v reflect.Value, path string) {
	for f := range v.Type().Fields() {
		if strings.EqualFold(keyOf(f), key.Value) {
			d.decode(value, v.FieldByIndex(f.Index), join(path, keyOf(f)))
			return
		}
	}
	text := "unknown key " + quote(key.Value)
	if len(d.problems) < maxShown {
		text += suggest(d.root, v.Type(), path, key.Value)
	}
	d.fail(key, path, text)
}

// eachPair calls use once for each key of a mapping, those merged in with "<<" included.
// Keys that differ only in letter case are the same.
func (d *decoder) eachPair(n *yaml.Node, path string, use func(key, value *yaml.Node)) {
	taken := map[string]bool{}
	var walk func(n *yaml.Node)
	walk = func(n *yaml.Node) {
		own := map[string]int{}
		var merged []*yaml.Node
		for i := 0; i+1 < len(n.Content); i += 2 {
			key, value := d.visit(n.Content[i]), n.Content[i+1]
			if key == nil {
				return
			}
			name := strings.ToLower(key.Value)
			switch {
			case own[name] != 0:
				d.fail(key, path, fmt.Sprintf("key %s is already set on line %d: keep one", quote(key.Value), own[name]))
				continue
			case key.ShortTag() == "!!merge" && value.Kind == yaml.SequenceNode:
				merged = value.Content
			case key.ShortTag() == "!!merge":
				merged = []*yaml.Node{value}
			case !taken[name]:
				use(key, value)
			}
			own[name], taken[name] = key.Line, true
		}
		for _, m := range merged {
			if m = d.visit(m); m == nil {
				return
			} else if m.Kind == yaml.MappingNode {
				walk(m)
			} else {
				d.fail(m, path, `"<<" can merge only keys`)
			}
		}
	}
	walk(n)
}

func keyOf(f reflect.StructField) string { return f.Tag.Get("yaml") }
