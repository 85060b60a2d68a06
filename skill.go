package toolmux

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/names"
	"github.com/toolmux/toolmux/internal/source/skill"
	"github.com/toolmux/toolmux/internal/sys/textfile"
)

// SkillOptions says where to find skills. Of two with one name the first is kept:
// Dirs go in order, and FS comes last.
type SkillOptions struct {
	Dirs []string // searched with their subfolders, following symbolic links
	FS   fs.FS    // such as an embed.FS

	// Filter picks skills by name. Any true makes it an allow-list.
	Filter map[string]bool
}

// A Skill is one SKILL.md folder.
type Skill struct {
	Name        string
	Description string
	Dir         string // its folder on disk, or "" if it comes from an fs.FS
}

// Skills is a set of loaded skills. It does not change, and nil is the empty set.
type Skills struct {
	folders  map[string]*skill.Folder
	problems []error
}

// LoadSkills reads SKILL.md folders. A skill that can't be read is no error: see
// [Skills.Problems]. A directory that does not exist is one.
func LoadSkills(opts SkillOptions) (*Skills, error) {
	var l skill.Loader
	for _, dir := range opts.Dirs {
		if err := l.AddDir(dir); err != nil {
			return nil, err
		}
	}
	if opts.FS != nil {
		if err := l.AddFS(opts.FS); err != nil {
			return nil, err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(opts.Filter)) {
		if l.Skills[name] == nil {
			l.Problems = append(l.Problems, fmt.Errorf("the filter names %q, and there is no such skill", name))
		}
	}
	keep := names.Filter(opts.Filter)
	maps.DeleteFunc(l.Skills, func(name string, _ *skill.Folder) bool { return !keep(name) })
	return &Skills{l.Skills, l.Problems}, nil
}

// List returns the skills, sorted by name.
func (s *Skills) List() []Skill {
	if s == nil {
		return nil
	}
	list := make([]Skill, 0, len(s.folders))
	for _, name := range slices.Sorted(maps.Keys(s.folders)) {
		list = append(list, Skill{name, s.folders[name].Description, s.folders[name].Dir})
	}
	return list
}

// Problems returns each skipped or odd skill, with the reason.
func (s *Skills) Problems() []error {
	if s == nil {
		return nil
	}
	return slices.Clone(s.problems)
}

// SkillsPrompt returns the catalog of skills as text for a system prompt, or "" if
// there are none.
func SkillsPrompt(s *Skills) string {
	list := s.List()
	if len(list) == 0 {
		return ""
	}
	var b strings.Builder
	b.WriteString("Skills are instructions for particular tasks. When a task fits one of these, first call the skill tool with its name, and follow what it returns.\n")
	for _, one := range list {
		fmt.Fprintf(&b, "\n- %s: %s", one.Name, one.Description)
	}
	return b.String()
}

// Tools returns the skill tool, or nothing if there are no skills.
func (s *Skills) Tools() []Tool {
	catalog := SkillsPrompt(s)
	if catalog == "" {
		return nil
	}
	tool := libraryTool(ToolInfo{
		Name:        "skill",
		Description: "Load a skill's instructions and the list of its files, or read one of those files.\n\n" + catalog,
		Annotations: json.RawMessage(hintsReads),
		Source:      SourceSkill,
	}, s.run)
	tool.skills = s
	return []Tool{tool}
}

func (tk *Toolkit) skillSpecs(config *Config) ([]sourceSpec, error) {
	given := tk.opts.Skills
	switch {
	case given == nil && len(config.Skills) == 0:
		return nil, nil
	case given != nil && len(config.Skills) > 0:
		return nil, errors.New("both Options.Skills and the config give skills: load them all with LoadSkills")
	}
	read := func(context.Context) (_ []*funcTool, err error) {
		skills := given
		if skills == nil {
			skills, err = LoadSkills(SkillOptions{Dirs: config.Skills})
			if err != nil {
				return nil, fmt.Errorf("skills: %w", err)
			}
		}
		for _, problem := range skills.Problems() {
			tk.log.Warn("skill", "problem", problem)
		}
		return asFuncTools(skills.Tools()), nil
	}
	open := func(source) source { return tk.newReadSource(true, 0, read) }
	return []sourceSpec{{kind: kindSkills, settings: config.Skills, local: true, open: open}}, nil
}

// skillsFor returns the skill tool and its skills, or nils if the caller has none.
func (s *snapshot) skillsFor(caller *Caller) (*entry, *Skills) {
	for _, e := range s.entries {
		if e.info.Source == SourceSkill && e.allows(caller) {
			return e, cmp.Or(s.byOrigin[e.replaces], e).tool.skills
		}
	}
	return nil, nil
}

type skillArgs struct {
	Name   string `json:"name" jsonschema:"The name of the skill."`
	File   string `json:"file,omitempty" jsonschema:"A path from the skill's list of files, to read instead of its instructions."`
	Offset int    `json:"offset,omitempty" jsonschema:"The byte at which to go on after a cut."`
}

func (s *Skills) run(_ context.Context, args skillArgs) (*Result, error) {
	folder := s.folders[args.Name]
	if folder == nil {
		known := strings.Join(slices.Sorted(maps.Keys(s.folders)), ", ")
		return nil, fmt.Errorf("there is no skill %q; the skills are %s", args.Name, textfile.Head(known, textfile.MaxOutput))
	}
	if args.File == "" {
		return pageResult(skillText(folder), args.Offset)
	}
	data, err := folder.Read(args.File)
	if err != nil {
		return nil, fmt.Errorf("skill %q: %w", args.Name, err)
	}
	if image := imageResult(data); image != nil {
		return image, nil
	}
	text := textfile.Decode(data)
	if textfile.IsBinary(text) {
		return nil, fmt.Errorf("skill %q: %s is a binary file of %d bytes", args.Name, args.File, len(data))
	}
	return pageResult(textfile.LF(text), args.Offset)
}

func skillText(folder *skill.Folder) string {
	files, err := folder.Files()
	if err != nil {
		return fmt.Sprintf("%s\n\n[The skill's files can't be listed: %v]", folder.Instructions, err)
	}
	if len(files) == 0 {
		return folder.Instructions
	}
	where := ""
	if folder.Dir != "" { // a model needs it to run the skill's scripts
		where = ", in " + folder.Dir
	}
	return fmt.Sprintf("%s\n\nThe skill's files%s. To read one, call this tool with its path as file.\n- %s",
		folder.Instructions, where, strings.Join(files, "\n- "))
}
