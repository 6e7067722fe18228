"""The bundled data that `tcn demo` trains on. See CREDIT.md."""

from pathlib import Path

TRAINING_FILE = Path(__file__).with_name("JapaneseVowels_TRAIN.ts.gz")
TEST_FILE = Path(__file__).with_name("JapaneseVowels_TEST.ts.gz")
CREDIT = "JapaneseVowels, by Kudo, Toyama and Shimbo (1999; DOI 10.24432/C5NS47; CC BY 4.0)"
