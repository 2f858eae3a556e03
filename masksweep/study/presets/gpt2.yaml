# Does GPT-2 find an indirect object and compare two years with separate heads and MLP blocks?
# It takes about ten minutes on two CPU cores, and downloads the model (550 MB). Nothing is trained
# but the masks.
tasks:
  - name: skills
    behaviours:
      names: ioi            # "When Ana and Ben went to the shop, Ben gave a pen to" -> " Ana"
      years: greater_than   # "The war lasted from the year 1732 to the year 17" -> 33 to 99
      # Your own: {file: prompts.csv, prompt: clean, counterfactual: corrupted,
      #            answer: right, wrong_answer: wrong}
models:
  - {name: gpt2, huggingface: openai-community/gpt2}
