"""A bare --help. Hydra's own takes over a second, as it copies all configs for each group."""

from pathlib import Path
from string import Template

from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf


def help_page(conf: Path, config_name: str) -> str:
    with initialize_config_dir(str(conf), version_base="1.3"):
        config = compose(config_name, return_hydra_config=True)
    settings = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    groups = (path for path in sorted(conf.iterdir()) if path.is_dir() and path.name != "hydra")
    options = "".join(
        f"{group.name}: {', '.join(sorted(path.stem for path in group.glob('*.yaml')))}\n"
        for group in groups
    )
    template = Template(config.hydra.help.template)
    return template.substitute(APP_CONFIG_GROUPS=options, CONFIG=OmegaConf.to_yaml(settings))
