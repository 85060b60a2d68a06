package toolmux

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// sources is what a config gives besides its MCP servers.
type sources struct {
	config  *Config
	fixed   []Tool
	skills  *Skills         // nil if there are none
	agents  *AgentSource    // nil likewise
	loading context.Context // ends when the agents have been tried; nil if they were waited for
}

// loadSources does not wait for the agents if background is set.
func (tk *Toolkit) loadSources(ctx context.Context, config *Config, background bool) (*sources, error) {
	if err := config.Auth.check(); err != nil {
		return nil, err
	}
	s := &sources{config: config}
	for _, name := range slices.Sorted(maps.Keys(config.HTTP)) {
		tool, err := HTTPTool(name, config.HTTP[name])
		if err != nil {
			return nil, err
		}
		s.fixed = append(s.fixed, tool)
	}
	if s.skills = tk.skills; len(config.Skills) > 0 {
		if tk.skills != nil {
			return nil, errors.New("both Options.Skills and the config give skills: load them all with LoadSkills")
		}
		var err error
		if s.skills, err = LoadSkills(SkillOptions{Dirs: config.Skills}); err != nil {
			return nil, fmt.Errorf("skills: %w", err)
		}
	}
	if s.skills != nil {
		for _, problem := range s.skills.Problems() {
			tk.log.Warn("skill", "problem", problem)
		}
		s.fixed = append(s.fixed, s.skills.Tools()...)
	}
	if config.Builtins != nil {
		tools, err := Builtins(*config.Builtins)
		if err != nil {
			return nil, fmt.Errorf("builtins: %w", err)
		}
		s.fixed = append(s.fixed, tools...)
	}
	for _, name := range slices.Sorted(maps.Keys(config.OpenAPI)) {
		tools, err := OpenAPITools(ctx, name, config.OpenAPI[name])
		if err != nil {
			return nil, err
		}
		s.fixed = append(s.fixed, tools...)
	}
	if len(config.Agents) > 0 && background {
		s.agents = startAgents(config.Agents, tk.log, tk.changed)
		var tried context.CancelFunc
		s.loading, tried = context.WithTimeout(context.Background(), loadWait)
		go func() {
			defer tried()
			s.agents.first.Wait()
		}()
	} else if len(config.Agents) > 0 {
		var err error
		if s.agents, err = loadAgents(ctx, config.Agents, tk.log, tk.changed); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *sources) tools() []Tool {
	if s.agents == nil {
		return s.fixed
	}
	return slices.Concat(s.fixed, s.agents.Tools())
}

// closeIdle closes the connections that HTTP tools keep. The tools stay usable.
func closeIdle(tools []Tool) {
	for _, tool := range tools {
		if t, ok := tool.(*httpTool); ok {
			t.closeIdle()
		}
	}
}

func (s *sources) close() {
	closeIdle(s.fixed)
	if s.agents != nil {
		_ = s.agents.Close()
	}
}

// AgentStatus returns the state of each configured A2A agent.
func (tk *Toolkit) AgentStatus() map[string]ServerStatus {
	if agents := tk.configured().agents; agents != nil {
		return agents.Status()
	}
	return nil
}

// awaitLoad lets an early request wait, briefly, for what is loading in the background.
func (tk *Toolkit) awaitLoad(ctx context.Context) {
	tk.mcp.awaitLoad(ctx)
	if loading := tk.configured().loading; loading != nil {
		select {
		case <-loading.Done():
		case <-ctx.Done():
		}
	}
}
