package config

import (
	"reflect"
	"strings"
)

// place is a key and the section that it belongs in.
type place struct{ section, key string }

// suggest returns the end of the message about an unknown key in the section at path.
func suggest(root, section reflect.Type, path, key string) string {
	var here []place
	for f := range section.Fields() {
		here = append(here, place{path, keyOf(f)})
	}
	near, nearBy := closest(key, here)
	far, farBy := closest(key, places(root, ""))
	switch {
	case near != nil && nearBy <= farBy:
		return "; did you mean " + quote(near[0].key) + "?"
	case far != nil:
		var options []string
		for _, p := range far {
			where := " at the top level"
			if p.section != "" {
				where = " indented under " + p.section
			}
			options = append(options, quote(p.key)+where)
		}
		return "; did you mean " + strings.Join(options, ", or ") + "?"
	default:
		return "; the keys here are " + keyList(section)
	}
}

func keyList(t reflect.Type) string {
	var keys []string
	for f := range t.Fields() {
		keys = append(keys, keyOf(f))
	}
	return strings.Join(keys, ", ")
}

func places(t reflect.Type, path string) (all []place) {
	if t.Kind() == reflect.Slice {
		return places(t.Elem(), path)
	}
	if t.Kind() != reflect.Struct {
		return nil
	}
	for f := range t.Fields() {
		all = append(append(all, place{path, keyOf(f)}), places(f.Type, join(path, keyOf(f)))...)
	}
	return all
}

var separators = strings.NewReplacer("_", "", "-", "", ".", "", " ", "")

// closest returns the candidates that the fewest slips turn into key, if those are few enough.
// A key may also be a whole path, such as log.level.
func closest(key string, candidates []place) (best []place, slips int) {
	fold := func(s string) string { return separators.Replace(strings.ToLower(s)) }
	key = fold(key[:min(len(key), 100)])
	slips = min(max(len(key)/3, 1), 3)
	for _, c := range candidates {
		switch n := min(distance(key, fold(c.key)), distance(key, fold(c.section+c.key))); {
		case n < slips:
			best, slips = []place{c}, n
		case n == slips:
			best = append(best, c)
		}
	}
	return best, slips
}

// distance counts the letters added, dropped, changed or swapped between a and b.
func distance(a, b string) int {
	rows := make([][]int, len(a)+1)
	for i := range rows {
		rows[i] = make([]int, len(b)+1)
		for j := range rows[i] {
			switch {
			case i == 0 || j == 0:
				rows[i][j] = i + j
			case a[i-1] == b[j-1]:
				rows[i][j] = rows[i-1][j-1]
			default:
				rows[i][j] = 1 + min(rows[i-1][j], rows[i][j-1], rows[i-1][j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					rows[i][j] = min(rows[i][j], 1+rows[i-2][j-2])
				}
			}
		}
	}
	return rows[len(a)][len(b)]
}
