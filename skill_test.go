package toolmux_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
)

func ExampleLoadSkills() {
	// An embed.FS works in the same way, and Dirs reads folders on disk.
	skills, err := toolmux.LoadSkills(toolmux.SkillOptions{FS: fstest.MapFS{
		"release/SKILL.md":     {Data: []byte("---\ndescription: Cut a release.\n---\nFollow checklist.md.")},
		"release/checklist.md": {Data: []byte("1. Run the tests.")},
	}})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	tk, err := toolmux.New(ctx, toolmux.Options{Tools: skills.Tools()})
	if err != nil {
		log.Fatal(err)
	}
	defer tk.Close()

	for _, args := range []string{`{"name":"release"}`, `{"name":"release","file":"checklist.md"}`} {
		result, err := tk.Execute(ctx, "skill", json.RawMessage(args))
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(result.Text())
	}
	// Output:
	// Follow checklist.md.
	//
	// The skill's files. To read one, call this tool with its path as file.
	// - checklist.md
	// 1. Run the tests.
}

// filesWrite makes files in a new folder. Content that starts with "-> " makes a link.
func filesWrite(t testing.TB, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		name = filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			t.Fatal(err)
		}
		if target, ok := strings.CutPrefix(content, "-> "); ok {
			if err := os.Symlink(strings.ReplaceAll(target, "$DIR", dir), name); err != nil {
				t.Skip(err)
			}
		} else if err := os.WriteFile(name, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func filesUTF16(text string) string {
	out := []byte{0xff, 0xfe}
	for _, r := range text {
		out = append(out, byte(r), byte(r>>8))
	}
	return string(out)
}

const filesPNG = "\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR"

func skillFile(name string) string {
	return "---\nname: " + name + "\ndescription: About " + name + ".\n---\nDo " + name + "."
}

func skillLoad(t *testing.T, opts toolmux.SkillOptions) (skills *toolmux.Skills, names []string) {
	t.Helper()
	skills, err := toolmux.LoadSkills(opts)
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range skills.List() {
		names = append(names, s.Name)
	}
	return skills, names
}

func skillCall(t *testing.T, skills *toolmux.Skills, args string) string {
	result, err := skills.Tools()[0].Execute(t.Context(), json.RawMessage(args))
	if err != nil {
		return "error: " + err.Error()
	}
	return result.Text()
}

func TestSkillFormats(t *testing.T) {
	const clean = "---\nname: s\ndescription: Café, when asked.\n---\nOne\nTwo\n"
	for _, c := range []struct{ name, file, want string }{
		{"clean", clean, "Café, when asked."},
		{"BOM and CRLF", "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"), "Café, when asked."},
		{"UTF-16", filesUTF16(clean), "Café, when asked."},
		{"blank lines and spaces", "\n\n--- \ndescription: x\n---  \n\nOne\nTwo", "x"},
		{"colon", "---\ndescription: Use when: it's \"due\"\n  or: late\nname: 's'\n---\nOne\nTwo", `Use when: it's "due" or: late`},
		{"hash", "---\nname: s # for short\ndescription: Post to #general daily.\n---\nOne\nTwo", "Post to #general daily."},
		{"brackets", "---\ndescription: [beta] x\nhint: [a] [b]\n---\nOne\nTwo", "[beta] x"},
		{"block and extras", "---\ndescription: |\n  a\n  ---\n  b\nmetadata: {v: 1}\nallowed-tools:\n- Read\n---\nOne\nTwo", "a --- b"},
		{"no front matter", "# Title", "problem: there is no front matter"},
		{"empty", "", "problem: the file is empty"},
		{"unclosed", "---\ndescription: x\n", "problem: no closing line"},
		{"no description", "---\nname: s\n---\n", "problem: no description"},
		{"bad YAML", "---\ndescription: x\ndescription: y\n---\n", "problem: line 3"},
		{"Latin-1", "---\ndescription: caf\xe9\n---\n", "problem: line 2 is not UTF-8"},
		{"huge front matter", "---\n" + strings.Repeat("a: b\n", 20_000) + "---\n", "problem: larger than 64 KiB"},
		{"huge", clean + strings.Repeat("x", 1<<20), "problem: larger than 1 MiB"},
	} {
		t.Run(c.name, func(t *testing.T) {
			skills, names := skillLoad(t, toolmux.SkillOptions{FS: fstest.MapFS{"s/SKILL.md": {Data: []byte(c.file)}}})
			problems := fmt.Sprint(skills.Problems())
			if want, ok := strings.CutPrefix(c.want, "problem: "); ok {
				if len(names) != 0 || skills.Tools() != nil || !strings.Contains(problems, want) || !strings.Contains(problems, "SKILL.md: skipped") {
					t.Errorf("loaded %v, with problems %s", names, problems)
				}
				return
			}
			if !slices.Equal(skills.List(), []toolmux.Skill{{Name: "s", Description: c.want}}) || problems != "[]" {
				t.Fatalf("loaded %v, with problems %s", skills.List(), problems)
			}
			if got := skillCall(t, skills, `{"name":"s"}`); got != "One\nTwo" {
				t.Errorf("instructions: %q", got)
			}
		})
	}
}

func TestSkillDiscovery(t *testing.T) {
	dir := filesWrite(t, map[string]string{
		"skills/a/SKILL.md":              skillFile("a"),
		"skills/a/inner/skill.MD":        skillFile("inner"),
		"skills/a/self":                  "-> ..",
		"skills/0/copy/SKILL.md":         skillFile("a"),
		"skills/again":                   "-> a",
		"skills/broken":                  "-> nowhere",
		"skills/linked":                  "-> ../elsewhere",
		"skills/odd/SKILL.md":            skillFile("Odd Name"),
		"skills/file/SKILL.md":           "-> ../../file.md",
		"skills/node_modules/x/SKILL.md": skillFile("module"),
		"skills/.git/SKILL.md":           skillFile("git"),
		"elsewhere/SKILL.md":             skillFile("linked"),
		"file.md":                        skillFile("file"),
	})
	root := filepath.Join(dir, "skills")
	for _, opts := range []toolmux.SkillOptions{{Dirs: []string{root, root}}, {FS: os.DirFS(root)}} {
		skills, names := skillLoad(t, opts)
		if want := []string{"Odd Name", "a", "file", "inner", "linked"}; !slices.Equal(names, want) {
			t.Errorf("loaded %q, want %q", names, want)
		}
		problems := skills.Problems()
		for i, want := range []string{"broken: skipped", `loaded, but the name "Odd Name"`, `SKILL.md: skipped: the name "a" is taken`} {
			if len(problems) != 3 || !strings.Contains(problems[i].Error(), want) {
				t.Errorf("problems: %q; want %q among three", problems, want)
			}
		}
		if info := skills.Tools()[0].Info(); info.Source != toolmux.SourceSkill || !strings.Contains(info.Description, "\n- inner: About inner.") ||
			!strings.HasSuffix(info.Description, toolmux.SkillsPrompt(skills)) {
			t.Errorf("the tool is %+v", info)
		}
	}
	for _, bad := range []string{"gone", "file.md"} {
		if _, err := toolmux.LoadSkills(toolmux.SkillOptions{Dirs: []string{filepath.Join(dir, bad)}}); !strings.Contains(fmt.Sprint(err), bad) {
			t.Errorf("%s: %v", bad, err)
		}
	}
	loop := fstest.MapFS{"a/SKILL.md": {Data: []byte(skillFile("a"))}, "b/loop": {Mode: os.ModeSymlink, Data: []byte("../b")}}
	if _, names := skillLoad(t, toolmux.SkillOptions{FS: loop}); len(names) != 1 {
		t.Errorf("with a loop in memory: %q", names)
	}
}

func TestSkillsOfOneNameAllLoad(t *testing.T) {
	status := func(body string) string { return "---\nname: status\ndescription: Status.\n---\n" + body }
	dir := filesWrite(t, map[string]string{
		"a/ci/skills/status/SKILL.md":      status("Builds."),
		"b/ops/1.2/skills/status/SKILL.md": status("Servers."),
		"c/ops/skills/status/SKILL.md":     status("Pagers."),
		"d/ops/skills/status/SKILL.md":     status("Servers."),
	})
	opts := toolmux.SkillOptions{Dirs: []string{filepath.Join(dir, "a"), filepath.Join(dir, "b"), filepath.Join(dir, "c", "ops", "skills"), dir}}
	skills, names := skillLoad(t, opts)
	check.Same(t, names, "[ops-2:status ops:status status]")
	check.Holds(t, skills.Problems(), `loaded as "ops:status"`, "which says the same")
	_, _, call := searchKit(t, toolmux.Options{Skills: skills})
	for name, want := range map[string]string{"status": "Builds.", "ops:status": "Servers.", "ops-2:status": "Pagers."} {
		check.Equal(t, skillCall(t, skills, fmt.Sprintf(`{"name":%q}`, name)), want)
		check.Equal(t, webCall(t, call, fmt.Sprintf(`{"name":"skill:%s"}`, name)), want)
	}
	for want, filter := range map[string]map[string]bool{"[]": {"status": false}, "[status]": {"status": true}, "[ops:status]": {"ops:*": true}} {
		opts.Filter = filter
		_, names := skillLoad(t, opts)
		check.Same(t, names, want)
	}
}

// manySkills returns the skills task-0, task-1 and so on, about topic0, topic1 and so on.
func manySkills(t *testing.T, n int) *toolmux.Skills {
	files := fstest.MapFS{}
	for i := range n {
		text := fmt.Sprintf("---\nname: task-%d\ndescription: Handles topic%[1]d. %s\n---\nDo task-%[1]d.", i, strings.Repeat("Use it when asked to. ", 15))
		files[fmt.Sprintf("%d/%d/SKILL.md", i%30, i)] = &fstest.MapFile{Data: []byte(text)}
	}
	return check.Must(toolmux.LoadSkills(toolmux.SkillOptions{FS: files}))(t)
}

func TestAnyNumberOfSkillsCanBeFound(t *testing.T) {
	t.Parallel()
	for n, want := range map[int][2]string{
		1:   {"- task-0: Handles topic0.", "- task-0: Handles topic0."},
		18:  {"task-17, task-2", "- task-17: Handles topic17."},
		60:  {"task-59, task-6", "- task-59: Handles topic59."},
		900: {"there are 900", "there are 900"},
	} {
		skills := manySkills(t, n)
		description, prompt := skills.Tools()[0].Info().Description, toolmux.SkillsPrompt(skills)
		if len(description) > 1024 || len(prompt) > 8000 {
			t.Errorf("%d skills: a description of %d bytes, and a prompt of %d", n, len(description), len(prompt))
		}
		check.Holds(t, description, want[0])
		check.Holds(t, prompt, want[1])

		listed := 0
		for more := true; more; {
			page := skillCall(t, skills, fmt.Sprintf(`{"offset":%d}`, listed))
			listed += strings.Count(page, "\n- task-")
			more = strings.Contains(page, fmt.Sprintf("offset=%d ", listed))
			if len(page) > 16_000 {
				t.Errorf("%d skills: a page of %d bytes", n, len(page))
			}
		}
		check.Equal(t, listed, n)
		check.Holds(t, skillCall(t, skills, fmt.Sprintf(`{"query":"something for topic%d"}`, n-1)), fmt.Sprintf("its name.\n\n- task-%d: ", n-1))
		check.Holds(t, skillCall(t, skills, `{"query":"zebra"}`), "No skill was found")
		check.Holds(t, skillCall(t, skills, `{"name":"task0"}`), "error: ", " are task-0")
		check.Holds(t, skillCall(t, skills, `{"file":"a.md"}`), "error: invalid arguments")
	}
}

func TestSkillFilter(t *testing.T) {
	dir := filesWrite(t, map[string]string{"a/SKILL.md": skillFile("a"), "b/SKILL.md": skillFile("b"), "c/SKILL.md": skillFile("c")})
	for want, filter := range map[string]map[string]bool{"[a c]": {"b": false, "typo": false}, "[c]": {"c": true, "b": false, "typo": true}} {
		skills, names := skillLoad(t, toolmux.SkillOptions{Dirs: []string{dir}, Filter: filter})
		if fmt.Sprint(names) != want || !strings.Contains(fmt.Sprint(skills.Problems()), `"typo"`) {
			t.Errorf("%v: loaded %v, with problems %v", filter, names, skills.Problems())
		}
		if got := skillCall(t, skills, `{"name":"b"}`); !strings.Contains(got, `no skill "b"; the skills are `+strings.Join(names, ", ")) {
			t.Errorf("a filtered skill: %s", got)
		}
	}
	if toolmux.SkillsPrompt(nil) != "" || (*toolmux.Skills)(nil).Problems() != nil {
		t.Error("nil is not the empty set")
	}
}

func TestSkillFilesStayInside(t *testing.T) {
	dir := filesWrite(t, map[string]string{
		"a/SKILL.md": skillFile("a"), "a/ref/x.md": "x\r\n", "a/logo.png": filesPNG, "a/data.bin": "\x00\x01",
		"a/long.txt": "a" + strings.Repeat("é", 25_000) + "end",
		"a/.env":     "SECRET", "a/out": "-> ../b/key", "a/up": "-> ../b", "b/key": "SECRET",
	})
	for _, opts := range []toolmux.SkillOptions{{Dirs: []string{dir}}, {FS: os.DirFS(dir)}} {
		skills, _ := skillLoad(t, opts)
		for args, want := range map[string]string{
			``:                                  "as file.\n- data.bin\n- logo.png\n- long.txt\n- ref/x.md",
			`,"file":"./ref/x.md"`:              "x\n",
			`,"file":"SKILL.md"`:                skillFile("a"),
			`,"file":"logo.png"`:                "[image image/png]",
			`,"file":"data.bin"`:                "is a binary file of 2 bytes",
			`,"file":"long.txt"`:                "é\n\n[Cut at byte 49999 of 50004. Call again with offset=49999 for the rest.]",
			`,"file":"long.txt","offset":49999`: "éend",
			`,"offset":9999`:                    " bytes",
		} {
			if got := skillCall(t, skills, `{"name":"a"`+args+`}`); !strings.HasSuffix(got, want) {
				t.Errorf("%s: got %.200q, want it to end in %q", args, got, want)
			}
		}
		for _, file := range []string{"../b/key", "out", "up/key", ".env", "ref", "gone", filepath.Join(dir, "b", "key")} {
			if got := skillCall(t, skills, fmt.Sprintf(`{"name":"a","file":%q}`, file)); !strings.HasPrefix(got, "error: ") {
				t.Errorf("%s: got %q", file, got)
			}
		}
	}
}

func BenchmarkLoadSkills(b *testing.B) {
	for _, n := range []int{10, 1000, 10_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			files := map[string]string{}
			for i := range n {
				name := fmt.Sprint("skill-", i)
				files[name+"/SKILL.md"] = skillFile(name) + strings.Repeat("A line of instructions.\n", 200)
				files[name+"/references/more.md"] = "More."
			}
			dir := filesWrite(b, files)
			for b.Loop() {
				if skills, err := toolmux.LoadSkills(toolmux.SkillOptions{Dirs: []string{dir}}); err != nil || len(skills.List()) != n || len(skills.Tools()) != 1 {
					b.Fatal(err)
				}
			}
		})
	}
}
