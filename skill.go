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
	"github.com/toolmux/toolmux/internal/source/search"
	"github.com/toolmux/toolmux/internal/source/skill"
	"github.com/toolmux/toolmux/internal/sys/textfile"
)

// SkillOptions says where to find skills. Dirs go in order, and FS comes last. Of two
// skills with one name, the later gets the name of its folder as a prefix: "ops:status".
type SkillOptions struct {
	Dirs []string // searched with their subfolders, following symbolic links
	FS   fs.FS    // such as an embed.FS

	// Filter picks skills by name. Any true makes it an allow-list. A false also
	// drops the skills that have that name behind a prefix.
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
	catalog  *skill.Catalog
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
	refusals := maps.Clone(opts.Filter)
	maps.DeleteFunc(refusals, func(_ string, allowed bool) bool { return allowed })
	keep, spare := names.Filter(opts.Filter), names.Filter(refusals)
	maps.DeleteFunc(l.Skills, func(name string, f *skill.Folder) bool { return !keep(name) || !spare(f.OwnName) })
	return &Skills{skill.NewCatalog(l.Skills), l.Problems}, nil
}

// folders returns the skills, sorted by name.
func (s *Skills) folders() []*skill.Folder {
	if s == nil || s.catalog == nil {
		return nil
	}
	return s.catalog.Folders
}

// List returns the skills, sorted by name.
func (s *Skills) List() (list []Skill) {
	for _, f := range s.folders() {
		list = append(list, Skill{f.Name, f.Description, f.Dir})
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

const (
	maxSkillsPrompt = 8000
	// maxToolDescription is the length at which some clients cut a tool's description.
	maxToolDescription = 1024
)

// SkillsPrompt returns the catalog of skills as text for a system prompt, or "" if
// there are none. It has at most 8,000 bytes: with many skills, it shortens or leaves out
// their descriptions, and at last only says how to search them.
func SkillsPrompt(s *Skills) string {
	if len(s.folders()) == 0 {
		return ""
	}
	return s.catalog.Summary(maxSkillsPrompt)
}

// Tools returns the skill tool, or nothing if there are no skills.
func (s *Skills) Tools() []Tool {
	if len(s.folders()) == 0 {
		return nil
	}
	const intro = "Load a skill, read one of its files, or list and search the skills.\n\n"
	tool := nativeTool(ToolInfo{
		Name:        "skill",
		Description: intro + s.catalog.Summary(maxToolDescription-len(intro)),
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
			return e, s.skillsOf(e)
		}
	}
	return nil, nil
}

// skillsOf returns the skills that a tool loads, or nil if it is not the skill tool.
func (s *snapshot) skillsOf(e *entry) *Skills {
	return cmp.Or(s.byOrigin[e.replaces], e).tool.skills
}

type skillArgs struct {
	Name   string `json:"name,omitempty" jsonschema:"The skill to load. Leave it out to list or search the skills."`
	Query  string `json:"query,omitempty" jsonschema:"A few words about the task, to search for a skill."`
	File   string `json:"file,omitempty" jsonschema:"A path from the skill's list of files, to read instead of its instructions."`
	Offset int    `json:"offset,omitempty" jsonschema:"Where to go on after a cut."`
}

func (s *Skills) run(_ context.Context, args skillArgs) (*Result, error) {
	switch {
	case args.Offset < 0:
		return nil, invalidArguments(errors.New("offset can't be negative"))
	case len(args.Query) > search.MaxQuery || len(args.Name) > search.MaxQuery:
		return nil, invalidArguments(errLongQuery)
	case args.Name == "" && args.File != "":
		return nil, invalidArguments(errors.New("give the name of the skill that has the file"))
	case args.Name == "":
		return TextResult(s.catalog.List(args.Query, args.Offset)), nil
	}
	folder, err := s.catalog.Find(args.Name)
	if err != nil {
		return nil, err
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
