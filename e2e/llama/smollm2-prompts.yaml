# The demo's prompt_config. Given the built-in prompt, this small model talks about a command instead of running it.
system_prompt: Call execute_bash to run the command. Once you have its output, call submit with that output.
