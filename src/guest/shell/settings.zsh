# Written by Litterbox.

# The host name is the box's name. A prompt that lacks it gets it in front.
_litterbox_prompt() {
    [[ $PROMPT == *(%m|%M|"[$LITTERBOX] ")* ]] || PROMPT="[$LITTERBOX] $PROMPT"
}
precmd_functions+=(_litterbox_prompt)

# With no settings of the user's, zsh would ask questions and complete little.
if [[ ! -e ${ZDOTDIR:-$HOME}/.zshrc && ! -e $HOME/.zshenv ]]; then
    zsh-newuser-install() { :; }
    autoload -Uz compinit && compinit -i
    HISTFILE=$HOME/.zsh_history HISTSIZE=10000 SAVEHIST=10000 PROMPT='%n@%m:%~%# '
fi
