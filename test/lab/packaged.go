package lab

import (
	"bytes"
	"debug/elf"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// The images of real servers, made from Debian's packages. A cluster has those that Options.Images names.
// Both have busybox's tools too.
const (
	// NginxImage runs nginx with /etc/nginx/nginx.conf, which the pod must mount. As in nginx's own
	// image, the stop signal is SIGQUIT, on which it finishes its requests.
	NginxImage = "lab.local/nginx:lab"
	// PostgresImage has postgres, initdb, psql and pgbench, and runs as PostgresUser. With no command
	// it sleeps until SIGTERM.
	PostgresImage = "lab.local/postgres:lab"
)

// PostgresUser is the user ID that must own PostgreSQL's volume.
const PostgresUser = "999"

const (
	imagePackages = "nginx,postgresql-17,postgresql-client-17"
	postgresDir   = "usr/lib/postgresql/17"
)

// packagedDir holds the archives. Change its name when a recipe changes.
func packagedDir() string { return cachePath("images-trixie-1") }

// A recipe says which of the packages' files make an image. Paths have no leading slash.
type recipe struct {
	file   string // the archive's name
	config string
	// programs come with the shared libraries that they need.
	programs []string
	// data are patterns for files, and for directories that are taken whole.
	data     []string
	writable []string
}

var recipes = map[string]recipe{
	NginxImage: {
		file:     "nginx.tar",
		config:   `{"Env":["PATH=/usr/sbin:/bin"],"Cmd":["nginx","-e","stderr","-g","daemon off;"],"StopSignal":"SIGQUIT"}`,
		programs: []string{"usr/sbin/nginx"},
		writable: []string{"run", "tmp", "var/lib/nginx", "var/log/nginx"},
	},
	PostgresImage: {
		file: "postgres.tar",
		config: fmt.Sprintf(`{"User":%q,"Env":["PATH=/%s/bin:/bin"],"Cmd":["/bin/sh","-c",%q]}`,
			PostgresUser, postgresDir, sleepUntilTerm),
		programs: []string{
			postgresDir + "/bin/postgres", postgresDir + "/bin/initdb", postgresDir + "/bin/psql", postgresDir + "/bin/pgbench",
			postgresDir + "/lib/plpgsql.so", postgresDir + "/lib/dict_snowball.so",
		},
		data: []string{
			"usr/share/postgresql/17/*.*", "usr/share/postgresql/17/t*", "usr/share/postgresql/17/extension/plpgsql*",
			"usr/share/zoneinfo/Etc/UTC",
		},
		writable: []string{"tmp", "var/run/postgresql"},
	},
}

var accounts = []tarEntry{
	{name: "etc/passwd", content: []byte("root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n" +
		"postgres:x:" + PostgresUser + ":" + PostgresUser + "::/tmp:/bin/sh\n")},
	{name: "etc/group", content: []byte("root:x:0:\nnogroup:x:65534:\npostgres:x:" + PostgresUser + ":\n")},
}

// installPackagedImages only unpacks the packages. None of their scripts runs, so no service starts.
func installPackagedImages() error {
	return installDir(packagedDir(), func(dir string) error {
		say("building the images of nginx and PostgreSQL (once)")
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
		unpacked := filepath.Join(dir, "unpacked")
		if err := bootstrap("extract", imagePackages, "trixie", unpacked); err != nil {
			return err
		}
		for name, r := range recipes {
			image, err := r.build(name, unpacked)
			if err != nil {
				return fmt.Errorf("build %s: %w", name, err)
			}
			if err := os.WriteFile(filepath.Join(dir, r.file), image, 0o644); err != nil {
				return err
			}
		}
		return os.RemoveAll(unpacked)
	})
}

func (r recipe) build(name, unpacked string) (archive, error) {
	root, err := os.OpenRoot(unpacked) // so that no link leads to a file of this machine
	if err != nil {
		return nil, err
	}
	defer root.Close()
	picked := selection{from: root.FS(), files: map[string][]byte{}}
	for _, program := range r.programs {
		if err := picked.addProgram(program); err != nil {
			return nil, err
		}
	}
	for _, pattern := range r.data {
		if err := picked.addData(pattern); err != nil {
			return nil, err
		}
	}
	entries, err := busyboxFiles()
	if err != nil {
		return nil, err
	}
	entries = append(entries, accounts...)
	for _, path := range slices.Sorted(maps.Keys(picked.files)) {
		entries = append(entries, tarEntry{name: path, content: picked.files[path]})
	}
	for _, path := range r.writable {
		entries = append(entries, tarEntry{name: path, writableDir: true})
	}
	return dockerArchive(name, r.config, entries)
}

// A selection is the files of an image, by path.
type selection struct {
	from  fs.FS
	files map[string][]byte
}

func (s selection) addProgram(path string) error {
	if s.files[path] != nil {
		return nil
	}
	content, err := fs.ReadFile(s.from, path)
	if err != nil {
		return err
	}
	s.files[path] = content
	program, err := elf.NewFile(bytes.NewReader(content))
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if err := s.addLoader(program); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	libraries, err := program.ImportedLibraries()
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	for _, name := range libraries {
		library, err := s.findLibrary(name)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		if err := s.addProgram(library); err != nil {
			return err
		}
	}
	return nil
}

// addLoader puts the dynamic loader at the path that the program names, which in Debian goes through links.
func (s selection) addLoader(program *elf.File) error {
	section := program.Section(".interp")
	if section == nil {
		return nil
	}
	named, err := section.Data()
	if err != nil {
		return err
	}
	path := strings.Trim(string(named), "/\x00")
	loader, err := s.findLibrary(filepath.Base(path))
	if err == nil {
		s.files[path], err = fs.ReadFile(s.from, loader)
	}
	return err
}

func (s selection) findLibrary(name string) (string, error) {
	found, err := fs.Glob(s.from, "usr/lib/*-linux-gnu*/"+name)
	if err != nil || len(found) == 0 {
		return "", fmt.Errorf("no package has the library %s: add its package to imagePackages", name)
	}
	return found[0], nil
}

func (s selection) addData(pattern string) error {
	found, err := fs.Glob(s.from, pattern)
	if err != nil || len(found) == 0 {
		return fmt.Errorf("no package has %s: add its package to imagePackages", pattern)
	}
	for _, top := range found {
		if err := fs.WalkDir(s.from, top, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				s.files[path], err = fs.ReadFile(s.from, path)
			}
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

// shareImages puts the archives that a cluster asks for where its nodes can read them.
func shareImages(names []string) error {
	for _, name := range names {
		r, known := recipes[name]
		if !known {
			return fmt.Errorf("the lab cannot make the image %s: Options.Images takes NginxImage and PostgresImage", name)
		}
		image, err := os.ReadFile(filepath.Join(packagedDir(), r.file))
		if err != nil {
			return err
		}
		if err := writeFiles(requestedImagesDir, map[string]string{r.file: string(image)}); err != nil {
			return err
		}
	}
	return nil
}
