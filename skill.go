package toolmux

import "errors"

// SkillOptions says where to find skills.
type SkillOptions struct {
	Dirs []string
}

// A Skill is one SKILL.md folder.
type Skill struct{ Name, Description string }

// Skills is a set of loaded skills.
type Skills struct{}

// LoadSkills reads SKILL.md folders.
func LoadSkills(opts SkillOptions) (*Skills, error) { return nil, errors.ErrUnsupported }

// List returns the skills, sorted by name.
func (s *Skills) List() []Skill { return nil }

// Tools returns the skill tool, or nothing if there are no skills.
func (s *Skills) Tools() []Tool { return nil }

// Problems returns each skipped or odd skill, with the reason.
func (s *Skills) Problems() []error { return nil }

// SkillsPrompt returns the catalog of skills as text for a system prompt, or "" for nil.
func SkillsPrompt(s *Skills) string { return "" }
