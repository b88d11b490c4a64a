"""The names that published data sets give their columns, the likeliest first."""


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


# Whole names, which settle that the column is the label.
ANSWER_KEYS = _words("answer_key answer_idx answer_index correct_option correct cop final_decision")
LABELS = (*_words("gold_label label labels gold"), *ANSWER_KEYS)
# Whole names that look like identifiers, but hold class numbers.
CLASS_NUMBERS = _words("label_id label_idx label_index class_id class_idx class_index")

# The lists below are matched against a name's head, which is its last word that is not one of these fillers.
FILLERS = _words("text texts value string str spans pretokenized")
CLASSES = _words(
    "label labels class sentiment polarity stance emotion intent relation judgment category topic tag y "
    "rating stars overall"
)
TARGETS = _words(
    "output outputs completion response answer answers target targets tgt trg reference references "
    "translation solution chosen code sql"
)
SUMMARIES = _words("summary highlights abstract tldr")
TITLES = _words("headline title subject")
SCORES = _words("score similarity relatedness")

QUESTIONS = _words("question q stem instruction instructions prompt query problem input inputs definition")
DOCUMENTS = _words("article document dialogue dialog transcript report context passage paragraph")
CHOICES = _words("choices options endings candidates")
# Columns that belong to the prompt even when the row also holds a conversation.
SETTINGS = _words("system context tools")
INPUTS = (
    *QUESTIONS,
    *DOCUMENTS,
    *CHOICES,
    *SETTINGS,
    *TITLES,
    *_words("text body content sentence message review tweet premise hypothesis claim evidence statement"),
    *_words("word term aspect entity span target src goal ctx choice option hint concepts"),
    *_words("story support description"),
)

IDENTIFIERS = _words("id ids idx ind index uid uuid guid qid pid key hash unnamed")
PARSES = _words("parse tree pos lemmas")
EXPLANATIONS = _words("explanation exp rationale reason reasoning justification cot solution equation")
WRONG_ANSWERS = _words("incorrect wrong distractor plausible rejected")
METADATA = _words(
    "source genre domain split fold set subset dataset file filename path url link version license type "
    "level difficulty year date time timestamp author user username annotator worker by model info meta "
    "metadata start end offset impossible confidence"
)
LANGUAGES = _words(
    "english german french spanish italian portuguese dutch romanian czech polish russian turkish arabic "
    "hindi chinese japanese korean vietnamese"
)
